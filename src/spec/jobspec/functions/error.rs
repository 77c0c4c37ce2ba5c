//! How a call of a built-in function fails.

use crate::spec::jobspec::limits;
use crate::spec::jobspec::value::Value;

pub struct CallError {
    pub message: String,
    /// The index of the argument at fault, if there is one.
    pub argument: Option<usize>,
    /// Whether the error is one that `try` does not catch.
    pub is_refusal: bool,
}

pub type CallResult<T = Value> = Result<T, CallError>;

impl From<String> for CallError {
    fn from(message: String) -> Self {
        Self { message, argument: None, is_refusal: false }
    }
}

impl From<&str> for CallError {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

pub fn refusal(message: String) -> CallError {
    CallError { is_refusal: true, ..message.into() }
}

/// Refuses a value that is too large. A function that can build a large value from small arguments
/// calls this first.
pub fn check_size(bytes: usize) -> CallResult<()> {
    if bytes <= limits::VALUE_BYTES {
        return Ok(());
    }
    Err(refusal(format!("this value is past the limit of {} MiB", limits::VALUE_BYTES >> 20)))
}
