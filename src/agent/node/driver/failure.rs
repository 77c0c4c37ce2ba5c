//! Constructors for the failures that keep a task from starting.

use crate::agent::node::lifecycle::{Remedy, StartFailure};

pub type StartResult<T> = Result<T, StartFailure>;

pub fn passing(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::Retry }
}

pub fn permanent(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::None }
}
