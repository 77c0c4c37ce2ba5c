//! What the checker is told: the cluster's true state, each write, and how each run ended.

use std::fmt;
use std::sync::Arc;

use super::names::{Key, Namespace, Owner};
use super::repository::Commit;
use super::spec::{Scarce, Spec};
use super::tree::{Tree, Wanted};

pub type RunId = usize;

/// What is true of a job or a variable that the cluster has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fact {
    pub spec: Spec,
    /// The index at which this version was written.
    pub index: u64,
    pub is_stopped: bool,
    pub progress: Progress,
    /// Whether a task of any version runs.
    pub is_running: bool,
    /// What an allocation of any version holds.
    pub holds: Option<Scarce>,
}

/// How far the current version has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    NotStarted,
    /// It runs, and is not known to be healthy.
    Up,
    /// A service is healthy, a batch job has succeeded, or a variable is there.
    Good,
    Failed {
        has_started: bool,
    },
}

/// The little that the checker reads from a record.
#[derive(Clone, PartialEq)]
pub struct Claim {
    pub owner: Owner,
    pub phase: String,
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("{:?} {}", self.owner, self.phase).trim_end())
    }
}

impl Claim {
    /// The owner, unless it has removed the job.
    pub fn holder(&self) -> Option<Owner> {
        (self.phase != "removed").then_some(self.owner)
    }
}

#[derive(Clone, Debug)]
pub enum Write {
    /// Submits a job, or writes a variable.
    Put(Key, Spec),
    /// Stops a job, or deletes a variable.
    Remove(Key),
    Record(Key, Option<Claim>),
    SourceRecord,
    /// A page of events, with the jobs and variables that it tells deploys or drift of.
    Events(Vec<Key>),
    /// Fails a rollout, or has its failed allocations replaced at once.
    Rollout(Key),
}

/// A commit as one run reads it.
#[derive(Clone)]
pub struct Revision {
    pub commit: Commit,
    pub tree: Arc<Tree>,
    pub namespace: Namespace,
    pub wanted: Arc<[Wanted]>,
}

impl Revision {
    pub fn get(&self, key: Key) -> Option<&Wanted> {
        self.wanted.iter().find(|it| it.key == key)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    /// Exit 0, and a green commit status.
    Succeeded,
    /// Exit 0, with something left for later.
    Open,
    Failed,
    /// It ended with an error, and no reports.
    Error,
    /// It crashed or was stopped, and said nothing.
    #[default]
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    NoOwner,
    OtherOwner,
    Held,
    RolledBack,
    MassRemoval,
    OlderCommit,
    OtherNamespace,
    Suspended,
    Window,
    NoSelfHeal,
    /// The target does not accept it, or it cannot run beside a protected job.
    Impossible,
    /// Undoing its drift would run a batch job again.
    HasRun,
    /// It depends on something else that is not ready.
    Dependency,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    Adopt,
    AdoptFrom,
    Retry(Key),
    ForcePrune,
    AllowOlder,
    Resume(Key),
    ResumeSource,
    Apply,
    IgnoreWindows,
    ApplyWholeSource,
    SetNamespace(Namespace),
    DestroyFile(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepResult {
    Done,
    Detached,
    Blocked(Reason, Vec<Remedy>),
    Skipped,
    Failed,
}

/// One row of `status`.
#[derive(Clone, Copy, Debug)]
pub struct StatusRow {
    pub key: Key,
    pub is_in_sync: bool,
    pub has_drifted: bool,
    pub is_healthy: bool,
    pub is_down: bool,
    /// The commit that is said to run.
    pub revision: Option<super::repository::CommitId>,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub verdict: Verdict,
    /// Why the whole plan was refused.
    pub refusal: Option<Reason>,
    pub results: Vec<(Key, StepResult)>,
    pub status: Vec<StatusRow>,
    /// The jobs that a plan made beside `status` calls drifted.
    pub planned_drift: Vec<Key>,
    /// Those that it changes because the source has changed, whether or not they have drifted too.
    pub planned_changes: Vec<Key>,
}

impl Ending {
    pub fn result(&self, key: Key) -> Option<&StepResult> {
        self.results.iter().find(|it| it.0 == key).map(|it| &it.1)
    }

    pub fn blocked(&self) -> impl Iterator<Item = (Key, Reason, &[Remedy])> {
        self.results.iter().filter_map(|(key, result)| match result {
            StepResult::Blocked(reason, remedies) => Some((*key, *reason, &remedies[..])),
            _ => None,
        })
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.verdict)?;
        self.refusal.iter().try_for_each(|reason| write!(f, ", refused whole as {reason:?}"))?;
        self.results.iter().try_for_each(|(key, result)| write!(f, ", {key:?} {result:?}"))?;
        self.status.iter().try_for_each(|row| write!(f, ", {row:?}"))
    }
}
