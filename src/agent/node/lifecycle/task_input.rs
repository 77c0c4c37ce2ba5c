//! What a task's state machine is told: updates from its driver, and requests from others.

use crate::model::{TaskEventKind, Time};

/// What a user or a template wants of a task, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Note(TaskEventKind, String),
    /// The restart policy does not count it.
    Restart(String),
    Fail(String),
}

/// What becomes of a run. Each `Start` and `Adopt` ends in exactly one of the last three.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskNews {
    /// What the driver is busy with, such as "pulling redis:7".
    Waiting(String),
    /// The task runs, and has since this time.
    Started(Time),
    StartFailed(StartFailure),
    Exited(Exit),
    /// There is no such run: it was stopped before it began, or the machine restarted.
    Vanished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StartFailure {
    pub message: String,
    pub remedy: Remedy,
}

/// What might make a start succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Retry,
    /// Another placement, with other ports.
    Reschedule,
    /// Nothing but a change to the job.
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    /// The task is gone and its status with it, for this reason.
    Unknown(String),
}
