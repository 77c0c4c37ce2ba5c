//! The errors that are found in a template before it runs.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {kind}")]
pub struct TemplateError {
    /// The line of the template, counted from 1.
    pub line: usize,
    pub kind: TemplateErrorKind,
}

/// What is wrong with a template. No variant quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TemplateErrorKind {
    #[error("{0}")]
    Syntax(String),
    #[error("this action has no `end`")]
    Unclosed,
    #[error("this `end` or `else` closes nothing")]
    UnexpectedEnd,
    #[error("unknown function `{0}`")]
    UnknownFunction(String),
    #[error("undefined variable `{0}`")]
    UndefinedVariable(String),
}
