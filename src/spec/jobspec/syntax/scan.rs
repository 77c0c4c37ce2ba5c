//! One pass over HCL's strings, comments and brackets, ahead of the parser.
//!
//! The scan enforces limits, and finds unclosed delimiters, which the parser reports far from their
//! cause. It also substitutes text for the few things that Nomad accepts and hcl-edit does not. A
//! substitution keeps every byte's offset, and `lower` takes the affected text from the original.

use std::borrow::Cow;

use super::error::SyntaxError;
use crate::spec::jobspec::limits;

pub struct Scanned<'a> {
    /// The text for the parser.
    pub text: Cow<'a, str>,
    /// The first string, comment or bracket found to be unclosed.
    pub unclosed: Option<SyntaxError>,
    /// The limit that the text is past, if any.
    pub over_limit: Option<SyntaxError>,
}

#[derive(Clone, Copy, PartialEq)]
enum Delimiter<'a> {
    /// A bracket, with the byte that closes it.
    Bracket(u8),
    Interpolation,
    Quote,
    Heredoc(&'a str),
    /// A template file, which only the end of the text closes.
    File,
}

struct OpenDelimiter<'a> {
    kind: Delimiter<'a>,
    at: usize,
    entries: usize,
}

struct Scanner<'a> {
    source: &'a str,
    at: usize,
    open: Vec<OpenDelimiter<'a>>,
    comparisons: usize,
    out: Scanned<'a>,
}

pub fn scan(source: &str) -> Scanned<'_> {
    scan_within(source, Vec::new())
}

pub fn scan_template(source: &str) -> Scanned<'_> {
    scan_within(source, vec![OpenDelimiter { kind: Delimiter::File, at: 0, entries: 0 }])
}

fn scan_within<'a>(source: &'a str, open: Vec<OpenDelimiter<'a>>) -> Scanned<'a> {
    let out = Scanned { text: source.into(), unclosed: None, over_limit: None };
    let mut scanner = Scanner { source, at: 0, open, comparisons: 0, out };
    while scanner.at < source.len() && scanner.out.over_limit.is_none() {
        match scanner.open.last().map(|open| open.kind) {
            Some(Delimiter::Quote) => scanner.step_in_quote(),
            Some(Delimiter::File) => scanner.step_in_text(),
            Some(Delimiter::Heredoc(marker)) => scanner.step_in_heredoc(marker),
            _ => scanner.step_in_code(),
        }
    }
    if let Some(innermost) = scanner.open.pop() {
        scanner.report_unclosed(&innermost);
    }
    scanner.out
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.source.as_bytes()[self.at..]
    }

    fn line_from(&self, start: usize) -> &'a str {
        self.source[start..].split('\n').next().unwrap_or_default()
    }

    fn enter(&mut self, kind: Delimiter<'a>, width: usize) {
        if self.open.len() >= limits::NESTING {
            let message = format!("nested deeper than the limit of {} levels", limits::NESTING);
            self.out.over_limit = Some(SyntaxError::new(self.at..self.at + 1, message));
        }
        self.open.push(OpenDelimiter { kind, at: self.at, entries: 0 });
        self.at += width;
    }

    fn report_unclosed(&mut self, open: &OpenDelimiter) {
        let error = |message: String| SyntaxError::new(open.at..open.at + 1, message);
        self.out.unclosed.get_or_insert(match open.kind {
            Delimiter::File => return,
            Delimiter::Quote => error("this quoted string is not closed on its line".into())
                .help("for text of several lines, use a heredoc: <<EOT ... EOT"),
            Delimiter::Heredoc(marker) => error(format!("this heredoc has no closing `{marker}`"))
                .help("the closing word must stand alone on its line"),
            Delimiter::Interpolation => error("this interpolation is never closed".into())
                .help("to pass `${` or `%{` on as text, write `$${` or `%%{`"),
            Delimiter::Bracket(closer) => {
                error(format!("this bracket has no closing `{}`", char::from(closer)))
            }
        });
    }

    fn step_in_code(&mut self) {
        match self.rest() {
            [b'#', ..] | [b'/', b'/', ..] => self.at += self.line_from(self.at).len(),
            [b'/', b'*', ..] => match self.source[self.at + 2..].find("*/") {
                Some(length) => self.at += length + 4,
                None => {
                    let error =
                        SyntaxError::new(self.at..self.at + 2, "this comment is never closed");
                    self.out.unclosed.get_or_insert(error);
                    self.at = self.source.len();
                }
            },
            [b'<', b'<', ..] => self.enter_heredoc(),
            [b'"', ..] => self.enter(Delimiter::Quote, 1),
            [b'{', ..] => self.enter(Delimiter::Bracket(b'}'), 1),
            [b'[', ..] => self.enter(Delimiter::Bracket(b']'), 1),
            [b'(', ..] => self.enter(Delimiter::Bracket(b')'), 1),
            [b'}' | b']' | b')', ..] => {
                self.open.pop();
                self.at += 1;
            }
            [b'=' | b':', ..] => self.count_entry(),
            _ => self.at += 1,
        }
    }

    fn count_entry(&mut self) {
        self.at += 1;
        let Some(open) = self.open.last_mut() else { return };
        open.entries += 1;
        self.comparisons += open.entries;
        if self.comparisons > limits::ENTRIES * (limits::ENTRIES + 1) {
            let message = format!(
                "too many entries: the limit for one block or object is {}",
                limits::ENTRIES
            );
            self.out.over_limit = Some(SyntaxError::new(open.at..open.at + 1, message));
        }
    }

    fn step_in_quote(&mut self) {
        match self.rest() {
            [b'\\', b'"' | b'\\', ..] => self.at += 2,
            [b'"', ..] => {
                self.open.pop();
                self.at += 1;
            }
            [b'\n', ..] => {
                if let Some(quote) = self.open.pop() {
                    self.report_unclosed(&quote);
                }
            }
            _ => self.step_in_text(),
        }
    }

    fn step_in_text(&mut self) {
        match self.rest() {
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => self.at += 3,
            [b'$' | b'%', b'{', ..] => self.enter(Delimiter::Interpolation, 2),
            _ => self.at += 1,
        }
    }

    fn enter_heredoc(&mut self) {
        let start = self.at;
        let after = &self.source[start + 2..];
        let after = after.strip_prefix('-').unwrap_or(after);
        let length = after.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
        let (marker, after) = after.split_at(length.unwrap_or(after.len()));
        let body = after.strip_prefix('\r').unwrap_or(after).strip_prefix('\n');
        let Some(body) = body.filter(|_| !marker.is_empty()) else {
            self.at += 2;
            return;
        };
        let body_start = self.source.len() - body.len();
        let first_line = self.line_from(body_start).trim_end();
        if first_line.trim_start() == marker {
            // hcl-edit reads past the end of an empty heredoc.
            self.at = body_start + first_line.len();
            self.out.overwrite(start, &format!("\"\"{}", " ".repeat(self.at - start - 2)));
        } else {
            self.enter(Delimiter::Heredoc(marker), body_start - start);
        }
    }

    fn step_in_heredoc(&mut self, marker: &str) {
        if self.rest()[0] != b'\n' {
            return self.step_in_text();
        }
        let line = self.line_from(self.at + 1);
        let word_start = self.at + 1 + line.len() - line.trim_start().len();
        self.at += 1;
        if line.trim() == marker {
            self.open.pop();
            self.at += line.len();
        } else if line.trim_start().starts_with(marker) {
            // hcl-edit would end the heredoc here, although more follows on the line.
            self.out.overwrite(word_start, &".".repeat(marker.len()));
        }
    }
}

impl Scanned<'_> {
    fn overwrite(&mut self, at: usize, with: &str) {
        self.text.to_mut().replace_range(at..at + with.len(), with);
    }

    /// Renames the repeated key that the parser stopped at, because Nomad lets the last of two
    /// equal keys win. Returns whether parsing is worth another try.
    pub fn hide_repeated_key(&mut self, error: &hcl::edit::parser::Error) -> bool {
        let bytes = self.text.as_bytes();
        let start = error.location().offset();
        let at = start + usize::from(bytes.get(start) == Some(&b'"'));
        let other = match bytes.get(at) {
            _ if !error.message().contains("redefined object key") => return false,
            Some(&letter @ (b'a'..=b'y' | b'A'..=b'Y')) => char::from(letter + 1),
            Some(b'z') => 'A',
            Some(b'Z' | b'_') => 'a',
            Some(b'0'..=b'9' | b'.' | b'/' | b'-') if at > start => 'a',
            _ => return false,
        };
        self.overwrite(at, other.encode_utf8(&mut [0; 4]));
        true
    }
}
