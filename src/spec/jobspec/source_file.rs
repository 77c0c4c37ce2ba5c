//! A file's text, and ranges of bytes in it.

use std::ops::Range;
use std::sync::Arc;

/// A range of bytes in a `SourceFile`'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

impl Span {
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn through(self, last: Self) -> Self {
        Self { start: self.start, end: last.end.max(self.end) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// The path as messages show it.
    pub name: String,
    pub text: String,
}

impl SourceFile {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into() })
    }

    /// Returns the number, counted from 1, of the line that holds a byte.
    pub fn line_of(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    /// Returns the span of the line that holds a byte, without its line ending.
    pub fn line_around(&self, offset: usize) -> Span {
        let offset = self.text.floor_char_boundary(offset);
        let start = self.text[..offset].rfind('\n').map_or(0, |at| at + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        Span { start, end: start + line.len() }
    }
}
