//! What the reconciler says while it works.

use std::sync::Arc;

use crate::api::client::ClientError;
use crate::gitops::plan::{Action, Cause, Hindrance};
use crate::model::{JobKey, Nanos, Time};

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
    /// Replaces the job's earlier progress.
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
    /// Set where the wait has a nearer deadline than the command's own.
    pub gives_up_at: Option<Time>,
}

impl Progress {
    pub fn new(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), ..Self::default() }
    }

    /// Without the figures that change from moment to moment.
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

#[derive(Clone, Debug)]
pub struct Report {
    pub job: JobKey,
    pub verdict: Verdict,
    pub took: Nanos,
}

/// How a step ended.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// What was seen, such as "healthy at version 3".
    Done(String),
    /// Submitted, and nobody has looked at the outcome.
    Detached,
    Hindered(Hindrance),
    /// The job that it comes after did not end well.
    Skipped {
        after: JobKey,
    },
    AwaitsPromotion,
    Unplaced(String),
    Failed(Box<Failure>),
    /// Somebody else wrote to the job.
    Superseded,
    /// With what it was waiting for.
    TimedOut(String),
    Interrupted(String),
    Error(ClientError),
}

impl Verdict {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Failure {
    pub cause: String,
    /// The cause lies outside the spec: a registry that is down, say.
    pub passing: bool,
    /// The last lines of the task's log, each stream under its name.
    pub logs: Vec<(&'static str, Vec<String>)>,
    /// How the automatic revert went, if there was one.
    pub revert: Option<Verdict>,
}
