//! Stores which inputs a task has received, so that they are not fetched again after the task or
//! the agent restarts. The file is among the driver's records, which no task can see, and is
//! deleted when the task ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::lease::Lease;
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
}

fn read(file: &Path) -> Option<InputsRecord> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

impl StoredInputs {
    /// If the file cannot be read, the record starts empty and every input is fetched again.
    pub fn load(records: &Path) -> Self {
        let file = records.join(FILE_NAME);
        let fresh = || InputsRecord { format: FORMAT, ..InputsRecord::default() };
        Self { record: Mutex::new(read(&file).unwrap_or_else(fresh)), file }
    }

    pub fn erase(records: &Path) -> Option<InputsRecord> {
        let file = records.join(FILE_NAME);
        read(&file).inspect(|_| _ = std::fs::remove_file(&file))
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
            && record.format <= FORMAT
            && let Err(error) = self.save(&record)
        {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    fn save(&self, record: &InputsRecord) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
        draft.write_all(&serde_json::to_vec(record)?)?;
        Ok(draft.persist(&self.file).map(drop)?)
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
}
