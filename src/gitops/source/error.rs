//! Why a source could not be loaded.

use crate::spec::jobspec::Diagnostic;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// The source has errors. This holds all of them, and the warnings too.
    #[error("{}", .0.iter().find(|it| it.is_error()).map(ToString::to_string).unwrap_or_default())]
    Invalid(Vec<Diagnostic>),
    /// The git source cannot be reached or read, or refused access.
    #[error("{0}")]
    Unreachable(String),
    /// The commit is not signed by an allowed signer.
    #[error("{0}")]
    Refused(String),
}

impl From<Diagnostic> for LoadError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(vec![diagnostic])
    }
}

pub fn invalid(message: String) -> LoadError {
    Diagnostic::error(message).into()
}
