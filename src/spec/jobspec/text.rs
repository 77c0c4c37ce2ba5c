//! A file's text, however it was saved, and places in it.

use std::ops::Range;
use std::sync::Arc;

use super::{Diagnostic, limits};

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

    /// Reads UTF-8, with or without a byte order mark, and UTF-16.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Self>, Diagnostic> {
        if bytes.len() > limits::FILE_BYTES {
            let limit = limits::FILE_BYTES >> 20;
            return Err(Diagnostic::error(format!("{name} is over the limit of {limit} MiB")));
        }
        let (text, first_fault) = decode_lossily(bytes);
        let file = Self::new(name, text);
        match first_fault {
            None => Ok(file),
            Some(at) => Err(Diagnostic::error("this file is not valid UTF-8")
                .at(&file, (at..at).into())
                .label("a character in another encoding, such as Windows-1252")
                .help("save the file as UTF-8")),
        }
    }

    /// The line, counted from 1, that holds a byte.
    pub fn line_of(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    /// The line that holds a byte, without its ending.
    pub fn line_around(&self, offset: usize) -> Span {
        let offset = self.text.floor_char_boundary(offset);
        let start = self.text[..offset].rfind('\n').map_or(0, |at| at + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        Span { start, end: start + line.len() }
    }
}

/// The text, and where in it the first undecodable character was replaced.
pub fn decode_lossily(bytes: &[u8]) -> (String, Option<usize>) {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd_byte) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        let text = String::from_utf16_lossy(&units);
        let is_whole = odd_byte.is_empty() && String::from_utf16(&units).is_ok();
        let fault = (!is_whole).then(|| text.find('\u{fffd}').unwrap_or(text.len()));
        (text, fault)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=127, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, 0, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let mut bytes = bytes;
            while let Some(rest) = bytes.strip_prefix("\u{feff}".as_bytes()) {
                bytes = rest;
            }
            let fault = str::from_utf8(bytes).err().map(|error| error.valid_up_to());
            (String::from_utf8_lossy(bytes).into_owned(), fault)
        }
    }
}
