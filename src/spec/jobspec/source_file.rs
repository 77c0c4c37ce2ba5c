//! A file's text, and ranges of bytes in it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A range of bytes in a `SourceFile`'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    pub text: Arc<str>,
    /// It is set if the text was rendered from a template.
    rendering: Option<Rendering>,
}

#[derive(Debug, PartialEq, Eq)]
struct Rendering {
    template: Arc<SourceFile>,
    /// Where each piece of the text starts, and the part of the template that it comes from.
    pieces: Vec<(usize, Span)>,
}

impl SourceFile {
    pub fn new(name: impl Into<String>, text: impl Into<Arc<str>>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into(), rendering: None })
    }

    pub(super) fn rendered(
        template: &Arc<Self>,
        text: String,
        pieces: Vec<(usize, Span)>,
    ) -> Arc<Self> {
        let rendering = Some(Rendering { template: template.clone(), pieces });
        Arc::new(Self { name: template.name.clone(), text: text.into(), rendering })
    }

    /// Where somebody wrote this range: in the template, if the text was rendered from one.
    pub(super) fn as_written(self: &Arc<Self>, span: Span) -> (Arc<Self>, Span) {
        let Some(Rendering { template, pieces }) = &self.rendering else {
            return (self.clone(), span);
        };
        let locate = |offset: usize| {
            let nth = pieces.partition_point(|it| it.0 <= offset).saturating_sub(1);
            let (start, source) = pieces.get(nth).copied().unwrap_or_default();
            let end = pieces.get(nth + 1).map_or(self.text.len(), |it| it.0);
            let at = (source.start + offset - start).min(source.end);
            let is_copied = template.text.get(source.range()) == self.text.get(start..end);
            if is_copied { Span::from(at..(at + 1).min(source.end)) } else { source }
        };
        (
            template.clone(),
            locate(span.start).through(locate(span.end.saturating_sub(1).max(span.start))),
        )
    }

    /// The parts of the template that have rendered a text for which `test` holds.
    pub(super) fn parts_giving(&self, test: impl Fn(&str) -> bool) -> Vec<Span> {
        let pieces = self.rendering.as_ref().map_or(&[][..], |it| &it.pieces);
        let ends = pieces.iter().skip(1).map(|it| it.0).chain([self.text.len()]);
        pieces
            .iter()
            .zip(ends)
            .filter(|((start, _), end)| test(&self.text[*start..*end]))
            .map(|it| it.0.1)
            .collect()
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
