//! Errors and warnings about files, as values. Only `cli` draws them.

use std::fmt;
use std::sync::Arc;

use super::{SourceFile, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    /// Nomad reads such a file, so `render` does too. But a part of it would have no effect.
    ErrorIfDeployed,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// The first mark is where the problem is. Any others help to explain it.
    pub marks: Vec<Mark>,
    pub help: Option<String>,
}

/// A range of a file that a diagnostic points at.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub file: Arc<SourceFile>,
    pub span: Span,
    pub label: Option<String>,
}

impl Diagnostic {
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), marks: Vec::new(), help: None }
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    pub fn at(mut self, file: &Arc<SourceFile>, span: Span) -> Self {
        let (file, span) = file.as_written(span);
        self.marks.push(Mark { file, span, label: None });
        self
    }

    /// Labels the last mark. Without a mark, the label becomes the help.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        match self.marks.last_mut() {
            Some(mark) => mark.label = Some(label.into()),
            None => self.help = Some(label.into()),
        }
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Labels the last mark with "did you mean", if one of the known words is close.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match did_you_mean(word, known) {
            Some(suggestion) => self.label(suggestion),
            None => self,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Formats the diagnostic as one line for logs: `file:line: message`.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Mark { file, span, .. }) = self.marks.first() {
            write!(f, "{}:{}: ", file.name, file.line_of(span.start))?;
        }
        f.write_str(&self.message)
    }
}

pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const MAX_WORD_BYTES: usize = 100;
    let lowered = Some(word.to_lowercase()).filter(|word| word.len() <= MAX_WORD_BYTES)?;
    let tolerance = (word.chars().count() / 3).max(1);
    let candidates = known.into_iter().filter(|&it| it != word && it.len() <= MAX_WORD_BYTES);
    let distances = candidates.map(|it| (strsim::osa_distance(&lowered, &it.to_lowercase()), it));
    let (_, closest) = distances.filter(|&(distance, _)| distance <= tolerance).min()?;
    Some(format!("did you mean `{closest}`?"))
}

/// Whether two different names differ only in case, or by one slip of a letter. It is stricter than
/// [`did_you_mean`], so that `db-1` and `db-2` count as names that were both meant.
pub fn is_misspelling(one: &str, other: &str) -> bool {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    if one == other || one.len().abs_diff(other.len()) > 1 {
        return false;
    }
    let plain = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let is_same = |(a, b): &(&u8, &u8)| plain(a) == plain(b);
    let start = one.iter().zip(other).take_while(is_same).count();
    let (a, b) = (&one[start..], &other[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(is_same).count();
    let (a, b) = (&a[..a.len() - end], &b[..b.len() - end]);
    let is_slip = match (a, b) {
        ([], []) => return true,
        ([_] | [], [_] | []) => true,
        ([a1, a2], [b1, b2]) => (a1, a2) == (b2, b1),
        _ => false,
    };
    is_slip && one.len().max(other.len()) >= 4 && a.iter().chain(b).all(u8::is_ascii_alphabetic)
}

/// Lists the words as "`a`, `b` or `c`".
pub fn either_of(words: &[&str]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
    match quoted.split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}
