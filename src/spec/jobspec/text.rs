//! Decodes a file's bytes into text. A file is UTF-8 unless a byte order mark says it is UTF-16.

use std::sync::Arc;

use super::{Diagnostic, SourceFile, limits};
use crate::model::decode_text;

impl SourceFile {
    /// Decodes a file, and refuses one that is too large or is not valid in its encoding.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Self>, Diagnostic> {
        if bytes.len() > limits::FILE_BYTES {
            let limit = limits::FILE_BYTES >> 20;
            return Err(Diagnostic::error(format!("{name} is over the limit of {limit} MiB")));
        }
        let (text, first_invalid) = decode_lossily(bytes);
        if is_misread_utf16(&text) {
            // The remedy is in the message because some callers show nothing else.
            return Err(Diagnostic::error(format!(
                "{name} is probably UTF-16 without a byte order mark; save it as UTF-8"
            )));
        }
        let file = Self::new(name, text);
        match first_invalid {
            None => Ok(file),
            Some(at) => Err(Diagnostic::error("this file is not valid UTF-8")
                .at(&file, (at..at).into())
                .label("a character in another encoding, such as Windows-1252")
                .help("save the file as UTF-8")),
        }
    }
}

/// Returns the text with invalid bytes replaced, and the offset in it of the first replacement.
pub fn decode_lossily(bytes: &[u8]) -> (String, Option<usize>) {
    let (text, has_invalid) = decode_text(bytes);
    let first_invalid = if has_invalid { text.find(char::REPLACEMENT_CHARACTER) } else { None };
    (text, first_invalid)
}

/// Whether the text starts as UTF-16 does when it is read as UTF-8: every other character is NUL.
pub(super) fn is_misread_utf16(text: &str) -> bool {
    let start = Vec::from_iter(text.chars().take(4));
    matches!(start[..], ['\x01'..='\x7f', '\0', _, '\0'] | ['\0', '\x01'..='\x7f', '\0', ..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::jobspec::looks_like_job;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|it| text.encode_utf16().flat_map(it).collect())
    }

    fn error(bytes: &[u8]) -> String {
        SourceFile::decode("a.hcl", bytes).unwrap_err().to_string()
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        let [little, big] = utf16("\u{feff}å ☃");
        for bytes in [little, big, "å ☃".into(), "\u{feff}å ☃".into(), "\u{feff}\u{feff}å ☃".into()]
        {
            assert_eq!(&*SourceFile::decode("a.hcl", &bytes).unwrap().text, "å ☃");
        }
    }

    #[test]
    fn invalid_bytes_are_an_error_at_their_line() {
        let utf8 = ["\u{feff}\u{feff}å\n".as_bytes(), b"\xe5\n\n"].concat();
        let [little, _] = utf16("\u{feff}a\n");
        let (lone_surrogate, odd_length) =
            ([&little[..], b"\x00\xd8\n\0"].concat(), [&little[..], b"b"].concat());
        for bytes in [utf8, lone_surrogate, odd_length] {
            assert_eq!(error(&bytes), "a.hcl:2: this file is not valid UTF-8");
        }
    }

    /// A file that does not look like a job is skipped, and its running job would be removed.
    #[test]
    fn a_job_in_utf16_without_a_mark_is_refused_and_not_skipped() {
        for text in ["job \"a\" {}", "#å\n/**/ job a {}", "{\"Job\": {\"ID\": \"☃\"}}"] {
            for bytes in utf16(text) {
                assert_eq!(
                    error(&bytes),
                    "a.hcl is probably UTF-16 without a byte order mark; save it as UTF-8"
                );
                assert!(looks_like_job(&decode_lossily(&bytes).0), "{text}");
            }
        }
        for bytes in utf16("{\"name\": \"a package\"}") {
            assert!(!looks_like_job(&decode_lossily(&bytes).0));
        }
    }
}
