//! Files with holes in a pax archive, as `tar --posix --sparse` and the tar of macOS write them. The `tar` crate
//! reads only the older GNU form.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const BLOCK_BYTES: usize = 512;
const MAX_MAP_BYTES: usize = 1 << 20;

/// Returns the true name and size of an entry that has holes.
pub fn name_and_size(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<(PathBuf, u64)>> {
    if !entry.header().entry_type().is_file() {
        return Ok(None);
    }
    let (mut name, mut size, mut is_sparse) = (None, None, false);
    for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let Some(key) = field.key_bytes().strip_prefix(b"GNU.sparse.") else { continue };
        is_sparse = true;
        match key {
            b"name" => name = Some(OsStr::from_bytes(field.value_bytes()).into()),
            b"realsize" => size = field.value().ok().and_then(|it| it.parse().ok()),
            _ => {}
        }
    }
    match name.zip(size) {
        None if is_sparse => Err(io::Error::other(
            "it has a sparse file in a format before 1.0; pack it without --sparse",
        )),
        found => Ok(found),
    }
}

/// The content of such a file, with zeros in its holes.
pub struct Filled<R> {
    data: R,
    /// Where each hole ends, and then where the data after it ends.
    ends: VecDeque<u64>,
    at: u64,
}

impl<R: Read> Filled<R> {
    /// The data begins with a map, in whole blocks: a line with the number of parts, and two for each part.
    pub fn new(mut data: R, size: u64) -> io::Result<Self> {
        let damaged =
            || io::Error::other("the map of a sparse file is damaged, or over the limit of 1 MiB");
        let mut bytes = (&mut data).take(MAX_MAP_BYTES as u64);
        let mut number = || {
            let (mut number, mut byte) = (0u64, [0]);
            while bytes.read_exact(&mut byte).is_ok() {
                if byte == *b"\n" {
                    return Some(number);
                }
                number = number
                    .checked_mul(10)?
                    .checked_add(char::from(byte[0]).to_digit(10)?.into())?;
            }
            None
        };
        let mut ends = VecDeque::new();
        for _ in 0..number().ok_or_else(damaged)? {
            let (start, length) = number().zip(number()).ok_or_else(damaged)?;
            ends.extend([start, start.saturating_add(length)]);
        }
        ends.extend([size, size]);
        let padding = bytes.limit() % BLOCK_BYTES as u64;
        io::copy(&mut (&mut data).take(padding), &mut io::sink())?;
        if ends.iter().is_sorted() { Ok(Self { data, ends, at: 0 }) } else { Err(damaged()) }
    }
}

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ends.front() == Some(&self.at) {
            self.ends.pop_front();
        }
        let Some(end) = self.ends.front() else { return Ok(0) };
        let count = (end - self.at).min(buffer.len() as u64);
        let buffer = &mut buffer[..count as usize];
        if self.ends.len().is_multiple_of(2) {
            buffer.fill(0);
        } else {
            self.data.read_exact(buffer)?;
        }
        self.at += count;
        Ok(buffer.len())
    }
}
