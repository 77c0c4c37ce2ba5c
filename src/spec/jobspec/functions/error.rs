//! How a call of a built-in function fails.

use crate::spec::jobspec::limits;
use crate::spec::jobspec::value::Value;

pub struct CallError {
    pub message: String,
    pub argument: Option<usize>,
    /// `try` does not catch it.
    pub is_refusal: bool,
}

pub type Returned<T = Value> = Result<T, CallError>;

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

/// A function that can build much from little calls this before it does.
pub fn check_size(bytes: usize) -> Returned<()> {
    if bytes <= limits::VALUE_BYTES {
        return Ok(());
    }
    Err(refusal(format!("this value is past the limit of {} MiB", limits::VALUE_BYTES >> 20)))
}
