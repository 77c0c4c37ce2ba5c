//! Stores which inputs a task has received, so that they are not fetched again after the task or
//! the agent restarts. The file is among the driver's records, which no task can see, and is
//! deleted when the task ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::lease::Lease;
use crate::agent::node::clock::{Clock, ClockReading};
use crate::agent::node::lifecycle::MonotonicTime;
use crate::agent::node::threads::FILES;
use crate::host::{Durability, FormatError, check_format, from_versioned_json, write_atomically};

const FILE_NAME: &str = "supplies.json";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputsRecord {
    format: u32,
    /// The positions, in the task's list, of the artifacts that are in place.
    pub artifacts: BTreeSet<usize>,
    /// Those of them that were unpacked over the task's whole folder, and put files into `secrets`.
    pub artifacts_with_secrets: BTreeSet<usize>,
    /// For each template's destination, a digest of what it was last rendered from.
    pub rendered_from: BTreeMap<String, String>,
    /// A template asked for the restart, so the next run must see the files as they are.
    pub is_restarting: bool,
    /// For each identity's name, the token and the time at which to renew it.
    pub identities: BTreeMap<String, (String, Option<MonotonicTime>)>,
    pub vault_token: Option<String>,
    /// Vault has answered a question about that token, so its policies allow such questions.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub vault_token_was_confirmed: bool,
    pub leases: Vec<Lease>,
    /// The inputs that have changed, and whose `change_mode` has yet to be applied.
    pub unannounced: BTreeSet<Input>,
    /// The variables that have changed an `env` file with `noop` since the task started.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unread: BTreeSet<String>,
    /// The clock that the times in this record are on.
    clock: Option<ClockReading>,
}

/// An input that can change while its task runs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Input {
    /// The template with this destination.
    Template(String),
    /// The identity with this name.
    Identity(String),
    VaultToken,
}

pub struct StoredInputs {
    file: PathBuf,
    record: Mutex<InputsRecord>,
    /// The record as this run last wrote it.
    saved: Mutex<Option<InputsRecord>>,
    pub clock: Clock,
    /// Held while one of the allocation's inputs is being written.
    writes: Arc<tokio::sync::Mutex<()>>,
    /// A newer trueup wrote the file, so it must not be overwritten.
    is_newer: bool,
}

impl StoredInputs {
    /// If the file cannot be read, the record starts empty and every input is fetched again. That
    /// is harmless for a new run. For one that is adopted, `check` has ruled it out.
    pub fn load(records: &Path, writes: Arc<tokio::sync::Mutex<()>>) -> Self {
        let file = records.join(FILE_NAME);
        let json = std::fs::read(&file).unwrap_or_default();
        let is_newer = matches!(check_format(&json, FORMAT), Err(FormatError::Newer { .. }));
        let record = serde_json::from_slice(&json)
            .unwrap_or_else(|_| InputsRecord { format: FORMAT, ..InputsRecord::default() });
        let clock = Clock::resume(record.clock.as_ref());
        Self { file, record: Mutex::new(record), saved: Mutex::default(), clock, writes, is_newer }
    }

    /// Fails with the file's path if it cannot be read.
    pub fn check(records: &Path, must_exist: bool) -> Result<(), PathBuf> {
        let file = records.join(FILE_NAME);
        match std::fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !must_exist => Ok(()),
            Ok(json) if from_versioned_json::<InputsRecord>(&json, FORMAT).is_ok() => Ok(()),
            _ => Err(file),
        }
    }

    /// Deletes the file if it can be read, and returns what it held.
    pub fn erase(records: &Path) -> Option<InputsRecord> {
        let file = records.join(FILE_NAME);
        let record = serde_json::from_slice(&std::fs::read(&file).ok()?).ok()?;
        let _ = std::fs::remove_file(&file);
        Some(record)
    }

    pub fn get(&self) -> MutexGuard<'_, InputsRecord> {
        self.record.lock()
    }

    /// Edits the record and saves it. If saving fails, for example on a full disk, the edit still
    /// holds in memory, and the only cost is that the input is fetched again after a restart.
    pub async fn update(&self, edit: impl FnOnce(&mut InputsRecord)) {
        let has_changed = {
            let mut record = self.record.lock();
            let before = record.clone();
            edit(&mut record);
            *record != before
        };
        if has_changed && let Err(error) = self.save().await {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    /// A file of a newer format is left as it is.
    pub async fn save(&self) -> io::Result<()> {
        if self.is_newer {
            return Ok(());
        }
        let turn = self.writes.clone().lock_owned().await;
        let current = self.get().clone();
        if self.saved.lock().as_ref() == Some(&current) {
            return Ok(());
        }
        *self.saved.lock() = None;
        let record = InputsRecord { clock: Some(self.clock.reading()), ..current.clone() };
        let (file, json) = (self.file.clone(), serde_json::to_vec(&record)?);
        let write = move || write_atomically(&file, &json, Durability::PowerCut).map(|()| turn);
        let _turn = FILES.spawn(write).await??;
        *self.saved.lock() = Some(current);
        Ok(())
    }

    pub fn has_file(&self) -> bool {
        self.file.exists()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let record = StoredInputs::load(Path::new("testdata/stored/supplies-1"), Arc::default())
            .get()
            .clone();
        assert_eq!(record.vault_token.as_deref(), Some("a-token"));
        assert_eq!(
            (record.artifacts.len(), record.identities.len(), record.leases.len()),
            (1, 1, 1)
        );
    }

    #[tokio::test]
    async fn a_file_of_a_newer_format_is_left_alone_whatever_its_shape() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(FILE_NAME);
        for newer in [r#"{"format": 2}"#, r#"{"format": 2, "leases": 7}"#] {
            std::fs::write(&file, newer).unwrap();
            let stored = StoredInputs::load(folder.path(), Arc::default());
            stored.update(|record| record.is_restarting = true).await;
            assert_eq!(std::fs::read_to_string(&file).unwrap(), newer);
        }
    }
}
