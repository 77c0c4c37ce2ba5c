//! The events that the reconciler emits while it works, and the result of each step.

use std::sync::Arc;

use crate::api::client::ClientError;
use crate::gitops::plan::{Action, BlockReason, Cause};
use crate::model::{JobKey, Nanos, Time};

/// Receives each event as it happens.
pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug)]
pub enum Event {
    Info(String),
    Warning(String),
    /// A write is about to be made.
    Acting {
        job: JobKey,
        action: Action,
        cause: Cause,
        revision: Option<String>,
    },
    /// This replaces the job's earlier progress.
    Progress {
        job: JobKey,
        progress: Progress,
    },
    Finished(Report),
    /// The job is no longer waited for, because a newer pass takes over.
    Dropped(JobKey),
}

/// What a job is waiting for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub doing: String,
    pub amount: Option<Amount>,
    /// Why it is not further along.
    pub detail: Option<String>,
    /// It is set if this wait has an earlier deadline than the whole command.
    pub gives_up_at: Option<Time>,
}

impl Progress {
    pub fn new(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), ..Self::default() }
    }

    /// The progress in words, without the figures that change from moment to moment.
    pub fn reason(&self) -> String {
        let count = match &self.amount {
            Some(Amount::Allocations { done, wanted, state }) => {
                format!(", {done}/{wanted} {state}")
            }
            _ => String::new(),
        };
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        format!("{}{count}{detail}", self.doing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Allocations { done: u32, wanted: u32, state: &'static str },
    Bytes { done: u64, total: Option<u64> },
}

/// The result of one job's step, and how long it took.
#[derive(Clone, Debug)]
pub struct Report {
    pub job: JobKey,
    pub result: RolloutResult,
    pub took: Nanos,
}

/// How a step ended.
#[derive(Clone, Debug)]
pub enum RolloutResult {
    /// It holds the state that was seen, such as "healthy at version 3".
    Done(String),
    /// The job was submitted, and nobody has waited for the outcome.
    Detached,
    Blocked(BlockReason),
    /// The job that this one comes after did not succeed.
    Skipped {
        after: JobKey,
    },
    AwaitsPromotion,
    Unplaced(String),
    Failed(Box<RolloutFailure>),
    /// Somebody else wrote to the job.
    Superseded,
    /// This and `Interrupted` hold what the step was waiting for.
    TimedOut(String),
    Interrupted(String),
    Error(ClientError),
}

impl RolloutResult {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// Whether the step went wrong. A step that was paused on purpose, detached, or left awaiting
    /// promotion is neither done nor a failure. Nor is a skipped step, because the failure belongs
    /// to the step that it comes after.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Done(_) | Self::Detached | Self::Skipped { .. } | Self::AwaitsPromotion => false,
            Self::Blocked(reason) => reason.is_guard(),
            Self::Unplaced(_)
            | Self::Failed(_)
            | Self::Superseded
            | Self::TimedOut(_)
            | Self::Interrupted(_)
            | Self::Error(_) => true,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RolloutFailure {
    pub cause: String,
    /// The cause lies outside the spec, such as a registry that is down, so a retry may succeed.
    pub transient: bool,
    /// The last lines of the task's log, each stream under its name.
    pub logs: Vec<(&'static str, Vec<String>)>,
    /// How the automatic revert went, if there was one.
    pub revert: Option<RolloutResult>,
}
