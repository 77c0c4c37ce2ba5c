//! Reads the small files that people write by hand: keys, tokens, certificates and settings.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::model::decode_text;

const MAX_BYTES: usize = 4 << 20;

pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    match decode_text(&read_at_most(path.as_ref(), MAX_BYTES)?) {
        (text, false) => Ok(text),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not valid UTF-8")),
    }
}

/// Refuses a longer file without reading all of it. `limit` is a whole number of MiB.
pub fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let too_large = || {
        let message = format!("it is over the limit of {} MiB", limit >> 20);
        io::Error::new(io::ErrorKind::FileTooLarge, message)
    };
    if file.metadata()?.len() > limit as u64 {
        return Err(too_large());
    }
    // A pipe or a device has no length.
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(too_large()) } else { Ok(bytes) }
}
