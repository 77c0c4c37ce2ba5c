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
        let (file, span) = (b.file(), b.span_of(setting));
        let quoted = format!("\"{text}\"");
        let found = file.text.get(span.range()).and_then(|written| written.find(&quoted));
        let span =
            found.map_or(span, |at| (span.start + at..span.start + at + quoted.len()).into());
        Self { text, file: file.clone(), span }
    }

    /// Points the diagnostic at this string.
    pub fn mark(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file, self.span)
    }
}
