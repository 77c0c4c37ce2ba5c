//! The small process that outlives the agent: one for each running process task. It starts the
//! task, rotates its logs, ends its whole process tree and records how it exited.
//!
//! It is this binary in a hidden mode, with one thread and no runtime. The agent hands it a
//! listening socket, so "the socket accepts" means "the supervisor lives", and no process id is
//! ever trusted for that.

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

pub use isolate::{CAPABILITIES, DEFAULT_CAPABILITIES};
pub use logs::{LogFolder, LogLimits, LogPosition, LogWriter, Stream};
pub use protocol::*;
pub use tree::descendants;

/// The first argument of a supervisor. The second, the data folder, is only there for `ps`.
pub const MODE: &str = "__supervise";

/// Runs this process as the source of supervisors if its arguments say so.
pub fn run_if_asked() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != MODE {
        return None;
    }
    let result = fork_server::run().and_then(|listener| listener.map_or(Ok(()), supervisor::run));
    Some(if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
