//! Finds parts of secrets, which is all that is left of one where a text has been cut or wrapped.

use std::collections::HashMap;
use std::ops::Range;

/// A shorter run could be an ordinary word that a long secret happens to contain.
const MIN_RUN: usize = 12;
/// A shorter part at an end of the text tells next to nothing.
const MIN_AT_AN_END: usize = 4;

/// The ranges of the text that are part of a secret. They are unsorted, and may overlap.
pub fn spans<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> Vec<Range<usize>> {
    let bytes = text.trim_end().as_bytes();
    let mut places = HashMap::<_, Vec<_>>::new();
    for (at, run) in bytes.windows(MIN_RUN).enumerate() {
        places.entry(run).or_default().push(at..at + MIN_RUN);
    }
    let mut found = Vec::new();
    for secret in secrets.map(str::as_bytes) {
        found.extend(secret.windows(MIN_RUN).filter_map(|run| places.remove(run)).flatten());
        for length in MIN_AT_AN_END..MIN_RUN.min(secret.len()).min(bytes.len() + 1) {
            let last = bytes.len() - length;
            found.extend(secret.ends_with(&bytes[..length]).then_some(0..length));
            found.extend(secret.starts_with(&bytes[last..]).then_some(last..bytes.len()));
        }
    }
    let whole =
        |it: Range<usize>| text.floor_char_boundary(it.start)..text.ceil_char_boundary(it.end);
    found.into_iter().map(whole).collect()
}
