//! Bounds what an archive's headers may take. The libraries keep them in memory whole, so a small
//! compressed file could otherwise use up all that there is.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

/// How much more may be read, and of how much, while headers are being read.
#[derive(Default)]
pub struct HeaderLimit(Cell<Option<(usize, usize)>>);

impl HeaderLimit {
    /// `read` may take this many MiB from the readers that `guard` has wrapped.
    pub fn within<T>(&self, mebibytes: usize, read: impl FnOnce() -> T) -> T {
        self.0.set(Some((mebibytes << 20, mebibytes)));
        let result = read();
        self.0.set(None);
        result
    }

    pub fn guard<R>(&self, inner: R) -> Guarded<'_, R> {
        Guarded { inner, limit: self }
    }
}

pub struct Guarded<'a, R> {
    inner: R,
    limit: &'a HeaderLimit,
}

impl<R: Read> Read for Guarded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some((left, mebibytes)) = self.limit.0.get() {
            let why =
                || io::Error::other(format!("its headers are over the limit of {mebibytes} MiB"));
            self.limit.0.set(Some((left.checked_sub(count).ok_or_else(why)?, mebibytes)));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for Guarded<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
