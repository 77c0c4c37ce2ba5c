//! The ways in which evaluating an expression can fail.

use crate::spec::jobspec::Diagnostic;
use crate::spec::jobspec::value::Value;

#[derive(Debug)]
pub enum EvalError {
    /// `try` and `can` catch it.
    Invalid(Box<Diagnostic>),
    /// Past a limit, or out of bounds: nothing catches it.
    Refused(Box<Diagnostic>),
    /// It follows from a fault that has been reported already.
    Reported,
}

pub type Evaluated<T = Value> = Result<T, EvalError>;

impl From<Diagnostic> for EvalError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(diagnostic.into())
    }
}
