//! The error of a command that the state refuses.

use serde::{Deserialize, Serialize};

use crate::model::Variable;

/// Why a command changed nothing. Some clients match on the text of Nomad's errors, so those
/// messages start with Nomad's words.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Rejection {
    #[error("Enforcing job modify index {expected}: {}", conflict(*expected, *found))]
    JobConflict { expected: u64, found: Option<u64> },
    #[error("the variable has changed since it was read")]
    VariableConflict(Box<Variable>),
    #[error("the volume has changed since it was read")]
    VolumeConflict,
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the state has changed since these decisions were made")]
    Stale,
}

impl Rejection {
    pub(super) fn invalid(why: &str) -> Self {
        Self::Invalid(why.to_owned())
    }

    pub(super) fn not_found(what: &str) -> Self {
        Self::NotFound(what.to_owned())
    }
}

fn conflict(expected: u64, found: Option<u64>) -> String {
    match (expected, found) {
        (_, None) => "job does not exist".to_owned(),
        (0, _) => "job already exists".to_owned(),
        (_, Some(found)) => format!("job exists with conflicting job modify index: {found}"),
    }
}
