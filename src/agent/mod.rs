//! The embedded agent: a node, and unless it is a worker a server, in one process on one data folder.

mod data_dir;
mod launch;
mod link;
mod log;
mod place;
mod recover;
mod relay;
mod routes;
mod serve;
mod stored;

use std::io;
use std::path::PathBuf;

pub use data_dir::{DataDir, Socket};
pub use launch::{Started, ensure_running, wait_until_gone, wait_until_ready};
pub use log::log_to_stderr;
pub use recover::{Recovered, recover, save_snapshot};
pub use serve::{Options, run};
pub use stored::Stored;

use crate::node;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} {why}, so it cannot be the data folder; name another with --data-dir", path.display())]
    UnfitFolder { path: PathBuf, why: &'static str },
    #[error("an agent already runs on this data folder, as process {0}")]
    AlreadyRunning(i32),
    #[error("cannot read the agent's settings, {}: {cause}", path.display())]
    NoSettings { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Settings(#[from] node::SettingsError),
    #[error(transparent)]
    Store(#[from] crate::raft::StoreError),
    #[error(transparent)]
    Raft(#[from] crate::raft::RaftError),
    #[error(transparent)]
    Node(#[from] node::StartError),
    #[error(transparent)]
    Write(#[from] crate::server::WriteError),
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
        |cause| Self::File { path: path.into(), cause }
    }
}
