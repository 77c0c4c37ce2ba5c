//! What functions need from outside: files and random bytes. The caller supplies both, so that
//! evaluation stays pure.

use std::cell::Cell;

use sha2::{Digest, Sha256};

/// The files that a job may read. Paths are passed as the job wrote them.
pub trait Files {
    fn read(&self, path: &str) -> Result<Vec<u8>, FileError>;
    /// Lists the wanted files under a folder, down to `depth` levels. The names are relative to the
    /// folder.
    fn list(
        &self,
        folder: &str,
        depth: usize,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, FileError>;
    fn absolute(&self, path: &str) -> String;
    fn home(&self) -> Option<String>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("does not exist")]
    Missing,
    #[error("is not a file")]
    NotAFile,
    /// The file is out of bounds or past a limit. `try` catches neither this nor `Unreadable`.
    #[error("{0}")]
    Refused(String),
    #[error("cannot be read: {0}")]
    Unreadable(String),
}

/// The files that functions may read, and the seed that their random bytes are derived from.
pub struct CallContext<'a> {
    pub files: &'a dyn Files,
    seed: [u8; 16],
    random_calls: Cell<u64>,
}

impl<'a> CallContext<'a> {
    pub fn new(files: &'a dyn Files, seed: [u8; 16]) -> Self {
        Self { files, seed, random_calls: Cell::new(0) }
    }

    /// Whether any result depended on the seed.
    pub fn has_used_seed(&self) -> bool {
        self.random_calls.get() > 0
    }

    pub fn random_bytes(&self) -> [u8; 16] {
        let call = self.random_calls.replace(self.random_calls.get() + 1);
        let digest =
            Sha256::new().chain_update(self.seed).chain_update(call.to_le_bytes()).finalize();
        std::array::from_fn(|index| digest[index])
    }
}
