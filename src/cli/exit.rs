//! Exit codes, and the error that ends a command.

use std::process::ExitCode;

use crate::agent::AgentError;
use crate::api::client::ClientError;
use crate::gitops::reconcile::{ReconcileError, Verdict};
use crate::host::DataDirError;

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

impl Exit {
    pub fn code(self) -> u8 {
        match self {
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
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.code().into()
    }
}

impl From<&ClientError> for Exit {
    fn from(error: &ClientError) -> Self {
        match error {
            ClientError::Unreachable { .. } | ClientError::Denied { .. } => Self::Unreachable,
            ClientError::NotFound(_) | ClientError::Rejected(_) => Self::Invalid,
            ClientError::Conflict => Self::Refused,
            ClientError::Unexpected { .. } => Self::Unexpected,
        }
    }
}

impl From<&Verdict> for Exit {
    fn from(verdict: &Verdict) -> Self {
        match verdict {
            // The step that it comes after has the code.
            Verdict::Done(_) | Verdict::Detached | Verdict::Skipped { .. } => Self::Done,
            Verdict::Hindered(hindrance) if !hindrance.is_guard() => Self::Done,
            Verdict::Hindered(_) | Verdict::Superseded => Self::Refused,
            Verdict::AwaitsPromotion => Self::AwaitsPromotion,
            Verdict::Unplaced(_) => Self::Unplaced,
            Verdict::Failed(failure) => {
                failure.revert.iter().map(Self::from).fold(Self::JobFailed, Ord::min)
            }
            Verdict::TimedOut(_) => Self::TimedOut,
            Verdict::Interrupted(_) => Self::Interrupted,
            Verdict::Error(error) => error.into(),
        }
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

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::new((&error).into(), error)
    }
}

impl From<ReconcileError> for Failure {
    fn from(error: ReconcileError) -> Self {
        match error {
            ReconcileError::Client(error) => error.into(),
            ReconcileError::Record(_) => Self::new(Exit::Unexpected, error),
            ReconcileError::Rejected { .. } | ReconcileError::UnknownRetry(_) => {
                Self::new(Exit::Invalid, error)
            }
        }
    }
}

impl From<DataDirError> for Failure {
    fn from(error: DataDirError) -> Self {
        let exit = match error {
            DataDirError::UnfitFolder { .. } | DataDirError::AlreadyRunning(_) => Exit::Invalid,
            DataDirError::File { .. } => Exit::Unreachable,
        };
        Self::new(exit, error)
    }
}

impl From<AgentError> for Failure {
    fn from(error: AgentError) -> Self {
        let exit = match error {
            AgentError::DataDir(error) => return error.into(),
            AgentError::Settings(_) | AgentError::NoSettings { .. } => Exit::Invalid,
            AgentError::DidNotStart { .. } => Exit::Unreachable,
            AgentError::Invalid(_) => Exit::Invalid,
            AgentError::Unreachable(_) => Exit::Unreachable,
            AgentError::DidNotStop(_) => Exit::TimedOut,
            _ => Exit::Unexpected,
        };
        Self::new(exit, error)
    }
}
