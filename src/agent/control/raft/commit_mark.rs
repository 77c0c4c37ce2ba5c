//! Tells when a store is not the one that this server last wrote.
//!
//! Every transaction counts itself in the store, and afterwards in a small file beside it. That file
//! is not synced, so it may lag behind the store, but it is never ahead of it. If it is ahead, the
//! store has been deleted, emptied or replaced by an older copy.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[cfg(test)]
use crate::agent::simulation::Fault;

/// Each mark is padded to this length, so that it covers the one before.
const MARK_BYTES: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitMark {
    /// A random number that a store keeps for life.
    pub store: u64,
    pub commits: u64,
}

/// What became of a store while its server was not running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// Nothing shows that there has ever been a log.
    Absent,
    Intact,
    Lost(Loss),
    /// It is some other store: another server's, or one from before a restore.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Loss {
    #[error("is missing or empty")]
    Empty,
    #[error("is older than what this server has written to it")]
    Older,
}

impl Condition {
    /// The stores of release 728d15e have a vote and no mark.
    pub fn of(has_vote: bool, in_store: Option<CommitMark>, beside: Option<CommitMark>) -> Self {
        match (in_store, beside) {
            #[cfg(test)]
            (None, Some(_)) if Fault::EmptyStateFileIsEmptyCluster.is_planted() => Self::Intact,
            #[cfg(test)]
            (Some(_), _) if Fault::ServerWithOldLogVotes.is_planted() => Self::Intact,
            (None, None) if !has_vote => Self::Absent,
            (_, None) | (Some(_), Some(CommitMark { commits: 0, .. })) => Self::Intact,
            (None, Some(_)) => Self::Lost(if has_vote { Loss::Older } else { Loss::Empty }),
            (Some(own), Some(last)) if own.store != last.store => Self::Foreign,
            (Some(own), Some(last)) if own.commits < last.commits => Self::Lost(Loss::Older),
            (Some(_), Some(_)) => Self::Intact,
        }
    }
}

impl CommitMark {
    /// Says only that there has been a store, so whichever one is put back counts as that.
    pub fn of_unknown_store() -> Self {
        Self { commits: 0, ..Self::after(None) }
    }

    /// The mark of the transaction after `previous`, or of a new store's first.
    pub fn after(previous: Option<Self>) -> Self {
        match previous {
            Some(mark) => Self { commits: mark.commits.saturating_add(1), ..mark },
            None => Self { store: uuid::Uuid::new_v4().as_u64_pair().1, commits: 1 },
        }
    }

    /// A power cut may leave the file empty or torn, and it then proves nothing.
    pub fn beside(store: &Path) -> io::Result<Option<Self>> {
        match std::fs::read(mark_file(store)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(serde_json::from_slice(&bytes?).ok()),
        }
    }
}

/// The file that belongs with this store. Whoever moves the store moves it too.
pub fn mark_file(store: &Path) -> PathBuf {
    store.with_extension("commits")
}

pub struct MarkFile(pub File);

impl MarkFile {
    pub fn open(store: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(mark_file(store))?;
        file.set_len(MARK_BYTES as u64)?;
        Ok(Self(file))
    }

    pub fn write(&self, mark: CommitMark) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&mark)?;
        bytes.resize(MARK_BYTES, b' ');
        self.0.write_all_at(&bytes, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_lost_only_if_the_mark_beside_it_is_ahead() {
        let mark = |store, commits| Some(CommitMark { store, commits });
        for (has_vote, in_store, beside, expected) in [
            (false, None, None, Condition::Absent),
            (true, None, None, Condition::Intact),
            (false, mark(1, 1), None, Condition::Intact),
            (true, mark(1, 5), mark(1, 4), Condition::Intact),
            (true, mark(1, 5), mark(1, 5), Condition::Intact),
            (true, mark(1, 5), mark(1, 6), Condition::Lost(Loss::Older)),
            (true, None, mark(1, 6), Condition::Lost(Loss::Older)),
            (false, None, mark(1, 6), Condition::Lost(Loss::Empty)),
            (true, mark(2, 9), mark(1, 6), Condition::Foreign),
        ] {
            assert_eq!(Condition::of(has_vote, in_store, beside), expected);
        }
    }

    #[test]
    fn the_longest_mark_fits() {
        let mark = CommitMark { store: u64::MAX, commits: u64::MAX };
        assert!(serde_json::to_vec(&mark).unwrap().len() <= MARK_BYTES);
    }
}
