//! Keeps secrets out of diagnostics, and out of the source lines that they show.

use std::ops::Range;

use super::{Diagnostic, Mark, SourceFile};
use crate::model::{MASK, Secrets, TextKind, is_secret_name, mask_within};

impl Diagnostic {
    /// Masks secrets in the diagnostic's text and in the lines that it shows. `listed` names the
    /// variables that `trueup.hcl` calls sensitive. The names are needed because a file that does
    /// not parse gives no values to look for.
    pub fn redact(&mut self, secrets: &Secrets, listed: &[String]) {
        let labels = self.marks.iter_mut().flat_map(|mark| &mut mark.label);
        for text in labels.chain(&mut self.help).chain([&mut self.message]) {
            *text = secrets.redact(text);
        }
        for mark in &mut self.marks {
            let line = mark.file.line_around(mark.span.start).range();
            let places = match is_in_secret_variable(&mark.file.text, line.clone(), listed) {
                true => Vec::from_iter(value_in(&mark.file.text, line)),
                false => secrets_near(&mark.file.text, line, secrets),
            };
            mark.hide(&places);
        }
    }

    /// Masks every value that the diagnostic shows, since any value in a var file may be a secret.
    pub fn redact_values(&mut self) {
        for mark in &mut self.marks {
            let line = mark.file.line_around(mark.span.start).range();
            let value = value_in(&mark.file.text, line);
            // A value without its quotes is taken for a name, which the message repeats.
            let is_part =
                |it: &str| value.iter().any(|value| mark.file.text[value.clone()].contains(it));
            let parts = self.message.split('`').enumerate();
            let parts =
                parts.map(
                    |(nth, it)| if nth % 2 == 1 && it.len() > 2 && is_part(it) { MASK } else { it },
                );
            self.message = Vec::from_iter(parts).join("`");
            mark.hide(&Vec::from_iter(value));
        }
    }
}

impl Mark {
    /// Points the mark at a copy of the file that holds only the marked line, masked and at the
    /// same line number.
    fn hide(&mut self, places: &[Range<usize>]) {
        let (text, line) = (&self.file.text, self.file.line_around(self.span.start).range());
        if !places.iter().any(|place| place.start < line.end && line.start < place.end) {
            return;
        }
        let breaks = "\n".repeat(self.file.line_of(line.start) - 1);
        let up_to = |offset: usize| {
            let end = text.floor_char_boundary(offset.clamp(line.start, line.end));
            mask_within(text, line.start..end, places)
        };
        let [start, end] =
            [self.span.start, self.span.end].map(|it| breaks.len() + up_to(it).len());
        let copy = SourceFile::new(&self.file.name, breaks + &up_to(line.end));
        (self.file, self.span) = (copy, (start..end).into());
    }
}

/// Searching the whole file again for each of its errors would be slow. Only a secret of several
/// lines, such as a key, needs the lines around it to be recognised.
fn secrets_near(text: &str, line: Range<usize>, secrets: &Secrets) -> Vec<Range<usize>> {
    const CONTEXT_BYTES: usize = 8 << 10;
    let start = text.floor_char_boundary(line.start.saturating_sub(CONTEXT_BYTES));
    let end = text.floor_char_boundary(line.end + CONTEXT_BYTES);
    let spans = secrets.spans(&text[start..end], TextKind::Config).into_iter();
    spans.map(|span| start + span.start..start + span.end).collect()
}

/// Returns what follows `name =` on a line, or the whole line if it does not start that way.
fn value_in(text: &str, line: Range<usize>) -> Option<Range<usize>> {
    let written = &text[line.clone()];
    let is_name = |it: &str| it.trim().chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let value =
        written.split_once(" =").filter(|(name, _)| is_name(name)).map_or(written, |it| it.1);
    Some(line.end - value.trim_start().len()..line.end).filter(|it| !it.is_empty())
}

/// Whether a line is part of the default of a variable that is, or looks, sensitive.
fn is_in_secret_variable(text: &str, line: Range<usize>, listed: &[String]) -> bool {
    let Some(start) = text[..line.end].rfind("variable \"") else { return false };
    let end = text[start..].find("\n}").map_or(text.len(), |length| start + length);
    let name = text[start..].split('"').nth(1).unwrap_or_default();
    let is_secret = text[start..end].contains("sensitive")
        || is_secret_name(name)
        || listed.iter().any(|it| it == name);
    let word = ["default", "description", "type", "sensitive", "validation", "job "]
        .into_iter()
        .filter_map(|word| Some((text[start..line.end].rfind(&format!(" {word}"))?, word)))
        .max();
    is_secret && line.start <= end && word.is_some_and(|(_, word)| word == "default")
}
