//! The format version that every stored JSON file carries.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error(
        "it is in format {found}, and this trueup knows formats up to {known}; use a newer trueup"
    )]
    Newer { found: u32, known: u32 },
    /// The parser's message can quote the file, so it may hold a secret.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

#[derive(Deserialize)]
struct Header {
    /// A saved plan calls it `format_version`.
    #[serde(alias = "format_version")]
    format: u32,
}

/// Reads only the version, because the rest of a newer file may have any shape.
pub fn check_format(json: &[u8], known: u32) -> Result<(), FormatError> {
    match serde_json::from_slice::<Header>(json)?.format {
        found if found > known => Err(FormatError::Newer { found, known }),
        _ => Ok(()),
    }
}

/// Decodes a file whose format is at most `known`.
pub fn from_versioned_json<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, FormatError> {
    check_format(json, known)?;
    Ok(serde_json::from_slice(json)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    struct Sample {
        count: u32,
    }

    fn read(json: &str) -> Result<Sample, FormatError> {
        from_versioned_json(json.as_bytes(), 2)
    }

    #[test]
    fn a_newer_file_is_told_apart_from_a_damaged_one_whatever_its_shape() {
        assert_eq!(read(r#"{"format": 1, "count": 7}"#).unwrap().count, 7);
        assert_eq!(read(r#"{"format_version": 2, "count": 7}"#).unwrap().count, 7);
        let newer = read(r#"{"count": [], "format": 3}"#);
        assert!(matches!(newer, Err(FormatError::Newer { found: 3, known: 2 })));
        for damaged in ["", r#"{"count": 7}"#, r#"{"format": 2, "count": []}"#] {
            assert!(matches!(read(damaged), Err(FormatError::Damaged(_))), "{damaged}");
        }
    }
}
