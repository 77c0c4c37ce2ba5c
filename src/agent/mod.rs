//! The embedded agent: a node, and unless it is a worker a server, in one process on one data folder.

pub mod control;
mod launch;
mod link;
mod log;
pub mod mesh;
pub mod node;
mod place;
mod recover;
mod relay;
mod routes;
mod serve;
#[cfg(test)]
mod simulation;
mod stored;

use std::io;
use std::path::{Path, PathBuf};

pub use launch::{Started, ensure_running, wait_until_gone, wait_until_ready};
pub use log::log_to_stderr;
pub use recover::{Recovered, recover, save_snapshot};
pub use serve::{Options, run};
pub use stored::Stored;

use crate::host::{DataDir, DataDirError};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot read the agent's settings, {}: {cause}", path.display())]
    NoSettings { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Settings(#[from] node::SettingsError),
    #[error(transparent)]
    Store(#[from] crate::agent::control::raft::StoreError),
    #[error(transparent)]
    Raft(#[from] crate::agent::control::raft::RaftError),
    #[error(transparent)]
    Node(#[from] node::StartError),
    #[error(transparent)]
    Write(#[from] crate::agent::control::server::WriteError),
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
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| DataDirError::at(path)(cause).into()
    }
}

/// Reads the chosen file, or else `agent.hcl` in the data folder, which need not exist.
pub fn read_settings(
    data_dir: &DataDir,
    chosen: Option<&Path>,
) -> Result<node::Settings, AgentError> {
    let path = chosen.map_or_else(|| data_dir.settings_file(), Path::to_owned);
    match std::fs::read_to_string(&path) {
        Err(error) if chosen.is_none() && error.kind() == io::ErrorKind::NotFound => {
            Ok(node::Settings::default())
        }
        Err(cause) => Err(AgentError::NoSettings { path, cause }),
        Ok(text) => Ok(node::Settings::parse(&text, &path)?),
    }
}
