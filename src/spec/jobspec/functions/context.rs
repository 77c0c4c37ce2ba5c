//! What functions need from outside: files and random bytes. The caller supplies both, so that
//! evaluation stays pure.

use std::cell::Cell;

use sha2::{Digest, Sha256};

/// The files that a job may read. A path is as the job wrote it.
pub trait Files {
    fn read(&self, path: &str) -> Result<Vec<u8>, FileError>;
    /// The wanted files under a folder, down to `depth` levels, relative to it.
    fn list(
        &self,
        folder: &str,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, FileError>;
    fn absolute(&self, path: &str) -> String;
    fn home(&self) -> Option<String>;
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("does not exist")]
    Missing,
    #[error("is not a file")]
    NotAFile,
    /// Out of bounds or past a limit. `try` hides neither this nor the next.
    #[error("{0}")]
    Refused(String),
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

/// What functions get from outside: files, and a seed that stands in for randomness.
pub struct Host<'a> {
    pub files: &'a dyn Files,
    seed: [u8; 16],
    draws: Cell<u64>,
}

impl<'a> Host<'a> {
    pub fn new(files: &'a dyn Files, seed: [u8; 16]) -> Self {
        Self { files, seed, draws: Cell::new(0) }
    }

    /// Whether any result depended on the seed.
    pub fn has_drawn(&self) -> bool {
        self.draws.get() > 0
    }

    pub fn draw(&self) -> [u8; 16] {
        let draw = self.draws.replace(self.draws.get() + 1);
        let digest =
            Sha256::new().chain_update(self.seed).chain_update(draw.to_le_bytes()).finalize();
        std::array::from_fn(|index| digest[index])
    }
}
