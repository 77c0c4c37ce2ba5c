//! Turns the bytes of a file that a person has written into text.

use encoding_rs::UTF_8;

/// The text is UTF-8 unless a byte order mark says that it is UTF-16. The mark is left out. The flag
/// says whether invalid bytes were replaced.
pub fn decode_text(bytes: &[u8]) -> (String, bool) {
    let (decoded, _, has_invalid) = UTF_8.decode(bytes);
    // Some tools add a mark to a file that already has one, and `decode` removes only the first.
    (decoded.trim_start_matches('\u{feff}').to_owned(), has_invalid)
}
