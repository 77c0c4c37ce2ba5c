//! Replaces the secrets in a text with a mask.

use std::ops::Range;

pub const MASK: &str = "(sensitive)";

/// Returns `part` of the text, with a mask for each of the sorted `spans` that overlaps it.
pub fn mask_within(text: &str, part: Range<usize>, spans: &[Range<usize>]) -> String {
    let (mut masked, mut at) = (String::new(), part.start);
    let first = spans.partition_point(|span| span.end <= part.start);
    for span in spans[first..].iter().take_while(|span| span.start < part.end) {
        masked.extend([&text[at..span.start.max(at)], MASK]);
        at = span.end.min(part.end);
    }
    masked + &text[at..part.end]
}
