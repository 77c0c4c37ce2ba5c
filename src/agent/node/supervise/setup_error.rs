//! The error of a step in starting a process, with what that step was.

use std::fmt::Display;
use std::io;

use super::protocol::ProcessOutcome;

#[derive(Debug)]
pub struct SetupError {
    /// Completes the sentence "cannot ...".
    step: String,
    cause: io::Error,
}

impl SetupError {
    pub fn to_outcome(&self) -> ProcessOutcome {
        // The record has a fixed size, and a step may quote a command of any length.
        let step: String = self.step.chars().take(400).collect();
        let why = format!("cannot {step}: {}", self.cause);
        ProcessOutcome::NotStarted { why, errno: self.cause.raw_os_error() }
    }
}

/// Adds the name of the failed step to a system error.
pub trait SetupContext<T> {
    fn context(self, step: impl Display) -> Result<T, SetupError>;
}

impl<T, E: Into<io::Error>> SetupContext<T> for Result<T, E> {
    fn context(self, step: impl Display) -> Result<T, SetupError> {
        self.map_err(|cause| SetupError { step: step.to_string(), cause: cause.into() })
    }
}
