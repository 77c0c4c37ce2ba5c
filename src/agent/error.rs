//! Why the agent could not be started, stopped, joined to a cluster or recovered.

use std::io;
use std::path::PathBuf;

use super::control::raft::{RaftError, StoreError};
use super::control::server::WriteError;
use super::node;
use crate::host::DataDirError;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot read the agent's settings, {}: {cause}", path.display())]
    NoSettings { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Settings(#[from] node::SettingsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Raft(#[from] RaftError),
    #[error(transparent)]
    Node(#[from] node::StartError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("the agent {what}; its log, {}, ends:\n{tail}", log.display())]
    DidNotStart { what: String, log: PathBuf, tail: String },
    #[error("the agent, process {0}, has not exited")]
    DidNotStop(i32),
    /// What was asked cannot be done with this data folder or these flags.
    #[error("{0}")]
    Invalid(String),
    /// The cluster cannot be reached, or refuses this machine.
    #[error("{0}")]
    Unreachable(String),
}

impl AgentError {
    /// Returns a function that adds the path to an IO error.
    pub(super) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| DataDirError::at(path)(cause).into()
    }

    pub(super) fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }
}
