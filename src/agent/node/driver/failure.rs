//! Constructors for the failures that keep a task from starting.

use std::io;

use crate::agent::node::lifecycle::{StartFailure, StartFailureKind};

pub type StartResult<T> = Result<T, StartFailure>;

/// A failure that another attempt may cure, so the restart policy applies.
pub fn transient(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), kind: StartFailureKind::Transient }
}

/// A failure that only a change to the job can cure, so the task is not restarted.
pub fn permanent(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), kind: StartFailureKind::Permanent }
}

/// A failure of the system call for `step`. It is permanent if the job's own names or sizes are the
/// cause.
pub fn io_failure(step: &str, error: &io::Error) -> StartFailure {
    use io::ErrorKind::{
        ArgumentListTooLong, InvalidFilename, InvalidInput, IsADirectory, NotADirectory,
    };
    let message = format!("{step}: {error}");
    match error.kind() {
        ArgumentListTooLong | InvalidFilename | InvalidInput | IsADirectory | NotADirectory => {
            permanent(message)
        }
        _ => transient(message),
    }
}

/// A failure to start a process. It is permanent also if the program is missing or cannot be run.
pub fn spawn_failure(message: String, errno: Option<i32>) -> StartFailure {
    use libc::{EACCES, ELIBBAD, ELOOP, ENOENT, ENOEXEC, EPERM};
    match errno {
        None | Some(EACCES | ELIBBAD | ELOOP | ENOENT | ENOEXEC | EPERM) => permanent(message),
        Some(errno) => {
            StartFailure { message, ..io_failure("", &io::Error::from_raw_os_error(errno)) }
        }
    }
}

/// A failure that another placement might avoid.
pub fn reschedule(message: String) -> StartFailure {
    StartFailure { message, kind: StartFailureKind::NeedsReschedule }
}
