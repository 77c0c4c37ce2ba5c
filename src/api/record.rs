//! What the reconciler remembers about a job, in one variable of the cluster. It is a stored
//! format: add fields with defaults, and never rename one.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Job, JobKey, Time, Variable};
use crate::spec::diff::FieldPath;

const FORMAT: u32 = 1;
/// As many as a cluster keeps versions.
const SUBMISSIONS_KEPT: usize = 6;
const MAX_REASON_CHARS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub job: JobKey,
    pub owner: String,
    pub spec_hash: String,
    /// The `JobModifyIndex` that submitting the spec produced. Any other means drift.
    pub job_index: u64,
    /// The `JobModifyIndex` that it was submitted over.
    #[serde(default)]
    pub base_index: u64,
    pub revision: Option<String>,
    /// When that commit was made.
    pub committed: Option<Time>,
    pub file: String,
    pub standing: Standing,
    /// A batch job: once it has succeeded, it is in sync whatever the cluster remembers of it.
    pub runs_once: bool,
    pub prune: bool,
    pub after: Vec<JobKey>,
    /// Masked in later plans, even once the source no longer says that they are secret.
    pub sensitive: Vec<FieldPath>,
    /// Fields whose values came from the environment or an encrypted file.
    #[serde(default)]
    pub supplied: Vec<FieldPath>,
    /// The groups whose count is not ours, and a hash of the stored job without those counts.
    #[serde(default)]
    pub autoscaled: Vec<String>,
    #[serde(default)]
    pub unscaled_hash: Option<String>,
    /// `trueup suspend` has told every reconciler to leave the job alone.
    pub suspended: bool,
    /// The commits behind the job's last few versions, oldest first.
    pub history: Vec<Submission>,
    /// The variable's own index, for compare-and-set; zero until it is stored.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
    pub committed: Option<Time>,
    /// The files were not exactly the commit's.
    pub dirty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub job_index: u64,
    pub commit: Commit,
}

fn is_zero(index: &u64) -> bool {
    *index == 0
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Standing {
    /// Written before the job, so that a crash between the two leaves an owner.
    Submitting,
    /// Submitted, and nobody has seen the outcome yet.
    Rolling,
    Succeeded,
    /// `passing`: the cause lies outside the spec, so it is tried again rather than held.
    Failed {
        reason: String,
        passing: bool,
    },
    RolledBack {
        to_version: u64,
    },
    Removing,
    /// Stopped by us. Kept until the cluster forgets the job, so that its file can come back.
    Removed,
}

impl Standing {
    pub fn failed(reason: &str, passing: bool) -> Self {
        Self::Failed { reason: reason.chars().take(MAX_REASON_CHARS).collect(), passing }
    }

    /// Why the spec is not submitted again until it changes.
    pub fn hold(&self) -> Option<String> {
        match self {
            Self::Failed { reason, passing: false } => Some(format!("it failed: {reason}")),
            Self::RolledBack { to_version } => {
                Some(format!("it was rolled back to version {to_version}"))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the record {0} was written by a newer trueup, in a format that this one cannot read")]
    Newer(String),
    #[error("the variable {0} is not one of trueup's records; move it elsewhere")]
    Damaged(String),
}

impl RecordError {
    /// The JSON in one item of a variable whose `format` item is at most `known_format`.
    pub fn decode<T: DeserializeOwned>(
        variable: &Variable,
        item: &str,
        known_format: u32,
    ) -> Result<T, Self> {
        let damaged = || Self::Damaged(variable.path.clone());
        let text = |name| variable.items.get(name).ok_or_else(damaged);
        if text("format")?.parse::<u32>().map_err(|_| damaged())? > known_format {
            return Err(Self::Newer(variable.path.clone()));
        }
        serde_json::from_str(text(item)?).map_err(|_| damaged())
    }
}

impl Record {
    pub const PATH_PREFIX: &str = "trueup/jobs/";

    /// Takes the job, as the cluster stores it, for the one that the spec stands for.
    pub fn vouch_for(&mut self, stored: &Job) {
        self.job_index = stored.job_modify_index();
        self.unscaled_hash = self.hash_without_counts(stored);
    }

    /// Only an autoscaler has written to it since.
    pub fn is_only_scaled(&self, stored: &Job) -> bool {
        self.unscaled_hash.is_some() && self.unscaled_hash == self.hash_without_counts(stored)
    }

    fn hash_without_counts(&self, stored: &Job) -> Option<String> {
        let mut job = (!self.autoscaled.is_empty()).then(|| stored.clone())?;
        job.canonicalize();
        job.clear_server_fields();
        for group in
            job.task_groups.iter_mut().filter(|group| self.autoscaled.contains(&group.name))
        {
            (group.count, group.scaling) = (None, None);
        }
        Some(hex::encode(&Sha256::digest(serde_json::to_vec(&job).ok()?)[..16]))
    }

    pub fn note_submission(&mut self, stored: &Job, commit: Option<&Commit>) {
        self.vouch_for(stored);
        let job_index = self.job_index;
        if let Some(commit) =
            commit.filter(|_| self.history.iter().all(|it| it.job_index != job_index))
        {
            self.history.push(Submission { job_index, commit: commit.clone() });
            self.history.drain(..self.history.len().saturating_sub(SUBMISSIONS_KEPT));
        }
    }

    /// The variable that holds this job's record, without its items.
    pub fn place_of(job: &JobKey) -> Variable {
        let spell = |byte: u8| match byte {
            _ if Variable::allows_in_path(byte) && !b"~/".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("~{byte:02x}"),
        };
        let mut path =
            Self::PATH_PREFIX.to_owned() + &job.id.bytes().map(spell).collect::<String>();
        if path.len() > Variable::MAX_PATH_BYTES {
            let digest = hex::encode(&Sha256::digest(&job.id)[..16]);
            path.truncate(Variable::MAX_PATH_BYTES - digest.len() - 2);
            path = format!("{path}~~{digest}");
        }
        Variable { namespace: job.namespace.clone(), path, ..Variable::default() }
    }

    pub fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(&Self { index: 0, ..self.clone() }).unwrap_or_default();
        let items = BTreeMap::from([
            ("format".to_owned(), FORMAT.to_string()),
            ("record".to_owned(), json),
        ]);
        Variable { items, modify_index: self.index, ..Self::place_of(&self.job) }
    }

    pub fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let record: Self = RecordError::decode(variable, "record", FORMAT)?;
        // A record speaks only for the job whose place it is in.
        let place = Self::place_of(&record.job);
        if (&place.namespace, &place.path) != (&variable.namespace, &variable.path) {
            return Err(RecordError::Damaged(variable.path.clone()));
        }
        Ok(Self { index: variable.modify_index, ..record })
    }
}
