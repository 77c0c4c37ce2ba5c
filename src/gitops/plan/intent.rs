//! The desired state that a plan is made from. Saved plans and a watcher's last good revision store
//! these types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::api::record::Commit;
use crate::model::{DeployWindow, Job, JobKey, Secrets, Time};

/// A variable's keys and values.
pub type Items = BTreeMap<String, String>;

/// What a source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub owner: String,
    /// Where the source is in git.
    pub commit: Option<Commit>,
    #[serde(with = "crate::model::pairs")]
    pub jobs: BTreeMap<JobKey, Wanted>,
    /// The files and folders that are there but give no job, and whether each is excluded.
    pub passed_over: BTreeMap<String, bool>,
    pub max_prune: usize,
    pub windows: Vec<DeployWindow>,
    #[serde(default)]
    pub variables: Vec<WantedVariable>,
    pub scope: Scope,
    pub secrets: Secrets,
}

impl Intent {
    pub fn revision(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    pub(super) fn committed(&self) -> Option<Time> {
        self.commit.as_ref()?.committed
    }

    /// `None` if the file is gone.
    pub(super) fn is_excluded(&self, file: &str) -> Option<bool> {
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        folders.chain([file]).find_map(|path| self.passed_over.get(path)).copied()
    }
}

/// Which of the owner's jobs are removed when the source does not have them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    #[default]
    WholeSource,
    /// A single file says nothing about the others.
    OneFile,
    /// Every one, or those of one file, whatever `prune` says.
    Destroy { file: Option<String> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// As written, without defaults.
    pub job: Job,
    pub file: String,
    pub spec_hash: String,
    pub prune: bool,
    pub after: Vec<JobKey>,
    pub self_heal: bool,
    /// The groups whose count something else decides.
    pub autoscaled: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVariable {
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
    /// The file as it is in the source.
    pub encrypted: String,
    /// `None` without the key. They are never written down.
    #[serde(skip)]
    pub items: Option<Items>,
}

impl std::fmt::Debug for WantedVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} from {}", self.namespace, self.path, self.file)
    }
}

impl WantedVariable {
    pub(super) fn file_hash(&self) -> String {
        hex::encode(Sha256::digest(&self.encrypted))
    }
}
