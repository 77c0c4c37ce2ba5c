//! A string from `trueup.hcl` that remembers where it was written, so that errors can point at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::spec::jobspec::{Diagnostic, Reader, SourceFile, Span};

/// The most entries in a list such as `exclude`, and the most `deploy_window` blocks.
pub const MAX_LISTED: usize = 1_000;

#[derive(Clone, Debug)]
pub struct Spanned {
    pub text: String,
    file: Arc<SourceFile>,
    span: Span,
}

impl Spanned {
    pub fn at(b: &Reader, span: Span, text: String) -> Self {
        Self { text, file: b.file().clone(), span }
    }

    /// The file and the line, for a message that shows no snippet.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file.name, self.file.line_of(self.span.start))
    }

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

    /// Whether the diagnostic points into the same file.
    pub fn is_marked_by(&self, diagnostic: &Diagnostic) -> bool {
        diagnostic.marks.iter().any(|it| it.file.name == self.file.name)
    }

    /// Points the diagnostic at this string.
    pub fn mark(&self, diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.at(&self.file, self.span)
    }
}

/// Reads a list of strings.
pub fn list(b: &mut Reader, name: &'static str, limit: usize) -> Vec<Spanned> {
    let texts: Vec<String> = b.get(name);
    if texts.len() > limit {
        b.report(b.error_at(name, format!("`{name}` is past the limit of {limit} entries")));
        return Vec::new();
    }
    Spanned::find_all(b, name, texts)
}

/// Reads a string that may be absent.
pub fn optional(b: &mut Reader, name: &'static str) -> Option<Spanned> {
    let text = b.get::<Option<String>>(name)?;
    Some(Spanned::find_in(b, name, text))
}

pub fn by_label<T>(
    b: &mut Reader,
    name: &'static str,
    read: impl Fn(&mut Reader) -> T,
) -> BTreeMap<String, T> {
    let mut blocks = BTreeMap::new();
    b.labelled(name, |b| {
        if blocks.insert(b.label(), read(b)).is_some() {
            let error =
                b.error_at("", format!("there is already a block for {name} `{}`", b.label()));
            b.report(error.help("join the two blocks, or delete one"));
        }
    });
    blocks
}
