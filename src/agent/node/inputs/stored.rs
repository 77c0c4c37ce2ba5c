//! Stores which inputs a task has received, so that they are not fetched again after the task or
//! the agent restarts. The file is among the driver's records, which no task can see, and is
//! deleted when the task ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::lease::Lease;
use crate::host::{Durability, FormatError, check_format, write_atomically};
use crate::model::Time;

const FILE_NAME: &str = "supplies.json";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputsRecord {
    format: u32,
    /// The positions, in the task's list, of the artifacts that are in place.
    pub artifacts: BTreeSet<usize>,
    /// For each template's destination, a digest of what it was last rendered from.
    pub rendered_from: BTreeMap<String, String>,
    /// A template asked for the restart, so the next run must see the files as they are.
    pub is_restarting: bool,
    /// For each identity's name, the token and the time at which to renew it.
    pub identities: BTreeMap<String, (String, Option<Time>)>,
    pub vault_token: Option<String>,
    pub leases: Vec<Lease>,
}

pub struct StoredInputs {
    file: PathBuf,
    record: Mutex<InputsRecord>,
    /// A newer trueup wrote the file, so it must not be overwritten.
    is_newer: bool,
}

impl StoredInputs {
    /// If the file cannot be read, the record starts empty and every input is fetched again.
    pub fn load(records: &Path) -> Self {
        let file = records.join(FILE_NAME);
        let json = std::fs::read(&file).unwrap_or_default();
        let is_newer = matches!(check_format(&json, FORMAT), Err(FormatError::Newer { .. }));
        let record = serde_json::from_slice(&json)
            .unwrap_or_else(|_| InputsRecord { format: FORMAT, ..InputsRecord::default() });
        Self { file, record: Mutex::new(record), is_newer }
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
    /// holds in memory, and the only cost is that the input is fetched again after a restart. A
    /// file of a newer format is left as it is.
    pub fn update(&self, edit: impl FnOnce(&mut InputsRecord)) {
        let mut record = self.record.lock();
        let before = record.clone();
        edit(&mut record);
        if *record != before
            && !self.is_newer
            && let Err(error) = self.save(&record)
        {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    fn save(&self, record: &InputsRecord) -> io::Result<()> {
        write_atomically(&self.file, &serde_json::to_vec(record)?, Durability::Crash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let record = StoredInputs::load(Path::new("testdata/stored/supplies-1")).get().clone();
        assert_eq!(record.vault_token.as_deref(), Some("a-token"));
        assert_eq!(
            (record.artifacts.len(), record.identities.len(), record.leases.len()),
            (1, 1, 1)
        );
    }

    #[test]
    fn a_file_of_a_newer_format_is_left_alone_whatever_its_shape() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(FILE_NAME);
        for newer in [r#"{"format": 2}"#, r#"{"format": 2, "leases": 7}"#] {
            std::fs::write(&file, newer).unwrap();
            StoredInputs::load(folder.path()).update(|record| record.is_restarting = true);
            assert_eq!(std::fs::read_to_string(&file).unwrap(), newer);
        }
    }
}
