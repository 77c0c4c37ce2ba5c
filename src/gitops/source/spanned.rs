//! A string from `trueup.hcl` that remembers where it was written, so that errors can point at it.

use std::sync::Arc;

use crate::spec::jobspec::{Diagnostic, Reader, SourceFile, Span};

#[derive(Clone, Debug)]
pub struct Spanned {
    pub text: String,
    file: Arc<SourceFile>,
    span: Span,
}

impl Spanned {
    /// Locates `text`, in quotes, within an attribute or a block's header. If it is not there, the
    /// span covers the whole setting.
    pub fn find_in(b: &Reader, setting: &str, text: String) -> Self {
        Self::find_from(b, b.span_of(setting), 0, text)
    }

    /// Locates each text of a list, in one pass over it.
    pub fn find_all(b: &Reader, setting: &str, texts: Vec<String>) -> Vec<Self> {
        let (whole, mut from) = (b.span_of(setting), 0);
        let next = |text| {
            let found = Self::find_from(b, whole, from, text);
            from = found.span.end;
            found
        };
        texts.into_iter().map(next).collect()
    }

    fn find_from(b: &Reader, whole: Span, from: usize, text: String) -> Self {
        let (file, start, quoted) = (b.file(), from.max(whole.start), format!("\"{text}\""));
        let found = file.text.get(start..whole.end).and_then(|written| written.find(&quoted));
        let span = found.map_or(whole, |at| (start + at..start + at + quoted.len()).into());
        Self { text, file: file.clone(), span }
    }

    /// Points the diagnostic at this string.
    pub fn mark(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file, self.span)
    }
}
