//! Constructors for the failures that keep a task from starting.

use crate::agent::node::lifecycle::{Remedy, StartFailure};

pub type StartResult<T> = Result<T, StartFailure>;

/// A failure that another attempt may cure, so the restart policy applies.
// RENAME transient
pub fn passing(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::Retry }
}

/// A failure that only a change to the job can cure, so the task is not restarted.
pub fn permanent(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::None }
}
