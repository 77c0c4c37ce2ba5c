//! The small process that outlives the agent: one for each running process task. It starts the
//! task, rotates its logs, ends its whole process tree and records how it exited.
//!
//! It is this binary in a hidden mode, with one thread and no runtime. The agent hands it a
//! listening socket as its standard input, so "the socket accepts" means "the supervisor lives",
//! and no process id is ever trusted for that.

mod child;
mod isolate;
mod logs;
mod peer;
mod protocol;
mod tree;
mod watch;

use std::process::ExitCode;

pub use isolate::{CAPABILITIES, DEFAULT_CAPABILITIES};
pub use logs::{LogFolder, LogLimits, LogPosition, LogWriter, Stream};
pub use protocol::*;
pub use tree::{ProcessId, boot_id, descendants};

/// The first argument of a supervisor. The second is the path of its record.
pub const MODE: &str = "__supervise";

/// Runs this process as a task's supervisor if its arguments say so.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != MODE {
        return None;
    }
    let record = std::path::PathBuf::from(arguments.next()?);
    Some(if watch::run(&record).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
