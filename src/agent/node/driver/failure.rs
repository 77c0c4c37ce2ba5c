//! Constructors for the failures that keep a task from starting.

use crate::agent::node::lifecycle::{StartFailure, StartFailureKind};

pub type StartResult<T> = Result<T, StartFailure>;

/// A failure that another attempt may cure, so the restart policy applies.
pub fn transient(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), kind: StartFailureKind::Transient }
}

/// A failure that only a change to the job can cure, so the task is not restarted.
pub fn permanent(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), kind: StartFailureKind::Permanent }
}
