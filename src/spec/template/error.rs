//! The errors that are found in a template before it runs.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Fault {
    /// Counted from 1.
    pub line: usize,
    pub problem: Problem,
}

/// None of these quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Syntax(String),
    #[error("this action has no `end`")]
    Unclosed,
    #[error("this `end` or `else` closes nothing")]
    SpareEnd,
    #[error("unknown function `{0}`")]
    UnknownFunction(String),
    #[error("undefined variable `{0}`")]
    UndefinedVariable(String),
}
