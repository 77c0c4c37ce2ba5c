//! What a task has been given, kept so that neither its restart nor the agent's gives it again.
//! The file is among the driver's records, which no task sees, and goes when the task ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::vault_secret::Lease;
use crate::model::Time;

const FILE_NAME: &str = "supplies.json";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Given {
    format: u32,
    /// Their positions in the task.
    pub artifacts: BTreeSet<usize>,
    /// By destination: a digest of what the template was last rendered from.
    pub rendered_from: BTreeMap<String, String>,
    /// A template asked for the restart, so the files are what the next run is to see.
    pub is_restarting: bool,
    /// By name: the token, and when it is to be replaced.
    pub identities: BTreeMap<String, (String, Option<Time>)>,
    pub vault_token: Option<String>,
    pub leases: Vec<Lease>,
}

pub struct Memory {
    file: PathBuf,
    given: Mutex<Given>,
}

fn read(file: &Path) -> Option<Given> {
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}

impl Memory {
    /// With nothing to read, everything is given afresh.
    pub fn load(records: &Path) -> Self {
        let file = records.join(FILE_NAME);
        let fresh = || Given { format: FORMAT, ..Given::default() };
        Self { given: Mutex::new(read(&file).unwrap_or_else(fresh)), file }
    }

    pub fn erase(records: &Path) -> Option<Given> {
        let file = records.join(FILE_NAME);
        read(&file).inspect(|_| _ = std::fs::remove_file(&file))
    }

    pub fn get(&self) -> MutexGuard<'_, Given> {
        self.given.lock()
    }

    /// On a full disk the change is still made, and costs only a repeat after a restart. A file of
    /// a newer format is left as it is.
    pub fn change(&self, edit: impl FnOnce(&mut Given)) {
        let mut given = self.given.lock();
        let before = given.clone();
        edit(&mut given);
        if *given != before
            && given.format <= FORMAT
            && let Err(error) = self.save(&given)
        {
            tracing::warn!("cannot write {}: {error}", self.file.display());
        }
    }

    fn save(&self, given: &Given) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
        draft.write_all(&serde_json::to_vec(given)?)?;
        Ok(draft.persist(&self.file).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let given = Memory::load(Path::new("testdata/stored/supplies-1")).get().clone();
        assert_eq!(given.vault_token.as_deref(), Some("a-token"));
        assert_eq!((given.artifacts.len(), given.identities.len(), given.leases.len()), (1, 1, 1));
    }
}
