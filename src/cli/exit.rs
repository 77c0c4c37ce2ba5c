//! Exit codes, and the error that ends a command.

use std::process::ExitCode;

/// In order of precedence: with several outcomes, the least one is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Interrupted,
    Unexpected,
    Invalid,
    Unreachable,
    JobFailed,
    Unplaced,
    TimedOut,
    Refused,
    AwaitsPromotion,
    ChangesPending,
    Done,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Done => 0,
            Exit::Unexpected => 1,
            Exit::ChangesPending => 2,
            Exit::Invalid => 3,
            Exit::Unplaced => 4,
            Exit::JobFailed => 5,
            Exit::TimedOut => 6,
            Exit::Unreachable => 7,
            Exit::Refused => 8,
            Exit::AwaitsPromotion => 9,
            Exit::Interrupted => 130,
        })
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// What the user can do about it.
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: message.to_string(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
