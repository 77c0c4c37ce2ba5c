//! The ways in which evaluating an expression can fail.

use crate::spec::jobspec::Diagnostic;
use crate::spec::jobspec::value::Value;

#[derive(Debug)]
pub enum EvalError {
    /// An ordinary error, which `try` and `can` catch.
    Invalid(Box<Diagnostic>),
    /// A limit was passed, or a file is out of bounds. Nothing catches this error.
    Refused(Box<Diagnostic>),
    /// The failure follows from an error that has been reported already.
    Reported,
}

pub type EvalResult<T = Value> = Result<T, EvalError>;

impl From<Diagnostic> for EvalError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(diagnostic.into())
    }
}
