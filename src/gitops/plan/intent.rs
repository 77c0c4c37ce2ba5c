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
    /// The commit that the source was read at.
    pub commit: Option<Commit>,
    #[serde(with = "crate::model::pairs")]
    pub jobs: BTreeMap<JobKey, WantedJob>,
    /// The files and folders that exist but gave no job. The flag says whether `exclude` is the
    /// reason.
    #[serde(rename = "passed_over")]
    pub skipped: BTreeMap<String, bool>,
    pub max_prune: usize,
    pub windows: Vec<DeployWindow>,
    #[serde(default)]
    pub variables: Vec<WantedVariable>,
    pub scope: PruneScope,
    pub secrets: Secrets,
}

impl Intent {
    pub fn revision(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    pub(super) fn committed(&self) -> Option<Time> {
        self.commit.as_ref()?.committed
    }

    /// For a file that was skipped, whether `exclude` is the reason. Returns `None` for any other
    /// file, such as one that was deleted.
    pub(super) fn is_excluded(&self, file: &str) -> Option<bool> {
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        folders.chain([file]).find_map(|path| self.skipped.get(path)).copied()
    }
}

/// Which of the owner's jobs are removed when the source does not have them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PruneScope {
    #[default]
    WholeSource,
    /// Nothing is removed, because a single file says nothing about the other jobs.
    OneFile,
    /// All of the owner's jobs are removed, or all those of one file, whatever `prune` says.
    Destroy { file: Option<String> },
}

/// One job that the source asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedJob {
    /// The job as it is written, without defaults filled in.
    pub job: Job,
    pub file: String,
    pub spec_hash: String,
    pub prune: bool,
    pub after: Vec<JobKey>,
    pub self_heal: bool,
    /// The groups whose count is left to an autoscaler.
    pub autoscaled: Vec<String>,
}

/// One variable that the source asks for, from a `secret` block.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct WantedVariable {
    pub namespace: String,
    pub path: String,
    pub file: String,
    pub prune: bool,
    pub self_heal: bool,
    /// The file's contents, still encrypted.
    pub encrypted: String,
    /// The decrypted items, or `None` if this machine has no key. They are never stored.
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
