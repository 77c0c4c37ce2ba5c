//! What a task's state machine is told: updates from its driver, and requests from others.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{TaskEventKind, Time};

/// What a user or a template wants of a task, with the reason to show in its events.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskRequest {
    /// Only record an event.
    Note(TaskEventKind, String),
    /// Restart the task without counting that against the restart policy.
    Restart(String),
    Fail(String),
    /// Its templates are up to date with these variables, or cannot be rendered from them.
    Rendered(RenderedFrom),
    /// Its templates wait for the allocation's turn to take a change. The number names this wait.
    AwaitTurn(u64),
    /// They have taken the change, or no longer have one.
    EndTurn,
}

/// A driver's report on a run. Each `Effect::Start` and `Effect::Adopt` ends in exactly one
/// `StartFailed`, `Exited` or `Vanished`.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskUpdate {
    /// The start waits for this.
    Waiting(String),
    /// It waits for an image or an artifact, as in "pulling redis:7".
    Fetching(String),
    /// An `Effect::Prefetch` has succeeded.
    Prefetched,
    /// The task has been running since this time.
    Started(Time),
    /// It has just been seen running. `Started` is also sent for a run that is found to have ended.
    Alive,
    StartFailed(StartFailure),
    Exited(Exit),
    /// There is no such run: it was stopped before it began, or the machine restarted.
    Vanished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StartFailure {
    pub message: String,
    pub kind: StartFailureKind,
}

/// Says what could make a failed start succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFailureKind {
    /// Another attempt may succeed.
    Transient,
    /// Only another placement can succeed, for example one with other ports.
    NeedsReschedule,
    /// Only a change to the job can help.
    Permanent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    /// The task is gone and its exit status is lost. The text says why.
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RenderedFrom {
    /// The modify index of each variable, by path.
    pub variables: BTreeMap<String, u64>,
    /// Those of them that the task gets only at its next start.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unread: BTreeSet<String>,
    pub keeps_old_file: bool,
}
