//! What the reconciler remembers about a job, kept in one variable of the cluster. It is a stored
//! format: add fields with defaults, and never change the name that one is stored under.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Job, JobKey, Time, Variable};
use crate::spec::diff::FieldPath;

const FORMAT: u32 = 1;
/// The history is as long as the number of versions that a cluster keeps.
const SUBMISSIONS_KEPT: usize = 6;
const MAX_REASON_CHARS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: JobKey,
    pub owner: String,
    pub spec_hash: String,
    /// The `JobModifyIndex` that submitting the spec produced. Any other index in the cluster means
    /// drift.
    pub job_index: u64,
    /// The job's `JobModifyIndex` just before the spec was submitted.
    #[serde(default)]
    pub base_index: u64,
    pub revision: Option<String>,
    /// When that commit was made.
    pub committed: Option<Time>,
    pub file: String,
    #[serde(rename = "standing")]
    pub phase: JobPhase,
    /// True for a batch job. Once it has succeeded it stays in sync, even if the cluster forgets
    /// it.
    pub runs_once: bool,
    pub prune: bool,
    pub after: Vec<JobKey>,
    /// Fields that are masked in later plans, even if the source stops marking them as secret.
    pub sensitive: Vec<FieldPath>,
    /// Fields whose values came from the environment or an encrypted file.
    #[serde(default)]
    pub supplied: Vec<FieldPath>,
    /// The groups whose count is left to an autoscaler.
    #[serde(default)]
    pub autoscaled: Vec<String>,
    /// A hash of the stored job without the counts of those groups.
    #[serde(default)]
    pub unscaled_hash: Option<String>,
    /// `trueup suspend` has told every reconciler to leave the job alone.
    pub suspended: bool,
    /// The commits behind the job's last few versions, oldest first.
    pub history: Vec<Submission>,
    /// The modify index of the record's variable, for compare-and-set. It is zero until the record
    /// is stored.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub subject: String,
    pub committed: Option<Time>,
    /// Whether the source had uncommitted changes.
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

/// How far the job's latest change has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum JobPhase {
    /// The record is written before the job is submitted, so that the job has an owner even if the
    /// run crashes between the two writes.
    Submitting,
    /// The job was submitted, and no run has seen the outcome yet.
    Rolling,
    Succeeded,
    Failed {
        reason: String,
        /// The cause lies outside the spec, so the job is tried again instead of being held.
        #[serde(rename = "passing")]
        transient: bool,
    },
    RolledBack {
        to_version: u64,
    },
    Removing,
    /// trueup stopped the job. The record is kept until the cluster forgets the job, so that the
    /// source still owns it if its file comes back.
    Removed,
}

impl JobPhase {
    pub fn failed(reason: &str, transient: bool) -> Self {
        Self::Failed { reason: reason.chars().take(MAX_REASON_CHARS).collect(), transient }
    }

    /// If the spec is held, which means that it is not submitted again until it changes, this says
    /// why.
    pub fn hold_reason(&self) -> Option<String> {
        match self {
            Self::Failed { reason, transient: false } => Some(format!("it failed: {reason}")),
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
    /// Parses the JSON in one item of a variable, provided that the variable's `format` item is at
    /// most `known_format`.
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

impl JobRecord {
    pub const PATH_PREFIX: &str = "trueup/jobs/";

    /// Notes that `stored`, the job as the cluster has it, matches the spec. Any later change to it
    /// is drift.
    pub fn set_baseline(&mut self, stored: &Job) {
        self.job_index = stored.job_modify_index();
        self.unscaled_hash = self.hash_without_counts(stored);
    }

    /// Whether the job differs from the baseline only in the counts of autoscaled groups.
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

    /// Makes `stored` the baseline, and adds its commit to the history.
    pub fn add_submission(&mut self, stored: &Job, commit: Option<&Commit>) {
        self.set_baseline(stored);
        let job_index = self.job_index;
        if let Some(commit) =
            commit.filter(|_| self.history.iter().all(|it| it.job_index != job_index))
        {
            self.history.push(Submission { job_index, commit: commit.clone() });
            self.history.drain(..self.history.len().saturating_sub(SUBMISSIONS_KEPT));
        }
    }

    /// The variable that holds this job's record, without its items.
    pub fn variable_for(job: &JobKey) -> Variable {
        let escape = |byte: u8| match byte {
            _ if Variable::allows_in_path(byte) && !b"~/".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("~{byte:02x}"),
        };
        let mut path =
            Self::PATH_PREFIX.to_owned() + &job.id.bytes().map(escape).collect::<String>();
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
        Variable { items, modify_index: self.index, ..Self::variable_for(&self.job) }
    }

    pub fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let record: Self = RecordError::decode(variable, "record", FORMAT)?;
        // A record is valid only at its own job's path, so that it cannot claim another job.
        let expected = Self::variable_for(&record.job);
        if (&expected.namespace, &expected.path) != (&variable.namespace, &variable.path) {
            return Err(RecordError::Damaged(variable.path.clone()));
        }
        Ok(Self { index: variable.modify_index, ..record })
    }
}
