//! The supervisor is a small process that outlives the agent. Each running process task has one. It
//! starts the task, rotates its logs, kills its whole process tree at the end, and records how it
//! exited.
//!
//! A supervisor is this binary in a hidden mode, with one thread and no async runtime. The agent
//! hands it a listening socket, so it is alive exactly while that socket accepts connections. A
//! process id, which may be reused, is never trusted for that.

mod child;
mod connection;
mod fork_server;
mod isolate;
mod logs;
mod protocol;
mod setup_error;
mod supervisor;
mod tree;

use std::process::ExitCode;

pub use logs::{LogFolder, LogLimits, LogPosition, LogWriter, Stream};
pub use protocol::*;
pub use tree::{descendants, recent_descendants};

/// The first argument of the fork server and its supervisors. The second is the data folder, which
/// is only there to be shown by `ps`.
pub const SUPERVISE_ARGUMENT: &str = "__supervise";

/// Runs this process as the fork server if its arguments ask for that. Otherwise returns `None`.
pub fn run_if_asked() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != SUPERVISE_ARGUMENT {
        return None;
    }
    let result = fork_server::run().and_then(|listener| listener.map_or(Ok(()), supervisor::run));
    Some(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
