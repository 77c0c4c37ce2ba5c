//! The messages between the agent and a supervisor, sent as lines of JSON.
//!
//! A supervisor may be older than the agent that adopts it. So [`SupervisorRequest`],
//! [`SupervisorReply`] and [`SupervisorRecord`] may gain fields and variants, but no name in them
//! may change. [`LaunchSpec`] always comes from the same binary as the supervisor.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::logs::LogLimits;
use crate::host::ProcessId;

pub const RECORD_FORMAT: u32 = 1;

/// What to run. The agent sends this as the first line on the first connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaunchSpec {
    pub run: u32,
    /// The file in which the [`SupervisorRecord`] is kept.
    pub record: PathBuf,
    pub task: String,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    /// `None` means the agent's own user.
    pub user: Option<UserIds>,
    pub oom_score_adj: Option<i32>,
    /// The soft limit on open files. `None` means no limit.
    pub open_files: Option<u64>,
    pub alloc_folder: PathBuf,
    pub log_folder: PathBuf,
    /// `None` means that the task's output is discarded.
    pub log_limits: Option<LogLimits>,
    /// A network namespace to join.
    pub network: Option<PathBuf>,
    pub isolation: Option<Isolation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserIds {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Isolation {
    /// An empty folder. The task's root is mounted over it, in a mount namespace that only the task
    /// sees.
    pub root: PathBuf,
    pub binds: Vec<Bind>,
    pub own_pids: bool,
    pub own_ipc: bool,
    /// The cgroups that the task joins.
    pub cgroups: Vec<PathBuf>,
    /// A bit for each capability that the task keeps.
    pub capabilities: u64,
}

/// A bind mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorRequest {
    /// Signal the task's first process.
    Signal(i32),
    /// End every process of the task.
    Kill,
    /// Run a command beside the task, on the three descriptors sent with this line. The reply is a
    /// [`SupervisorReply::Ran`]. Closing the connection before that kills the command.
    Exec { argv: Vec<String>, terminal: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SupervisorReply {
    /// This is sent on each new connection, and again when the task starts or ends.
    Record(SupervisorRecord),
    /// The command of a [`SupervisorRequest::Exec`] has ended, or could not be started.
    Ran(ProcessOutcome),
}

/// What the supervisor knows about one run of a task. It is also kept in a file, for an agent that
/// was not running when the task ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SupervisorRecord {
    pub format: u32,
    pub run: u32,
    /// The kernel's boot id, which shows whether the machine has restarted since.
    pub boot: String,
    pub supervisor: ProcessId,
    /// The task's first process. It is `None` if the task has a pid namespace of its own.
    pub process: Option<ProcessId>,
    /// Nanoseconds since the Unix epoch.
    pub started_at: Option<i64>,
    pub outcome: Option<ProcessOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessOutcome {
    Exited(i32),
    Signalled(i32),
    NotStarted { why: String, errno: Option<i32> },
}

pub fn to_line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_spelled_as_the_oldest_supervisor_expects() {
        let exec = SupervisorRequest::Exec { argv: vec!["sh".into()], terminal: true };
        let lines = [SupervisorRequest::Signal(15), SupervisorRequest::Kill, exec]
            .map(|it| to_line(&it).unwrap());
        let expected =
            "{\"Signal\":15}\n\"Kill\"\n{\"Exec\":{\"argv\":[\"sh\"],\"terminal\":true}}\n";
        assert_eq!(lines.concat(), expected.as_bytes());
    }

    #[test]
    fn replies_keep_the_spelling_of_the_oldest_supervisor() {
        let record = concat!(
            r#"{"Record":{"format":1,"run":2,"boot":"b","supervisor":{"pid":3,"start":4},"#,
            r#""process":null,"started_at":5,"outcome":{"Exited":7}}}"#,
        );
        let not_started = r#"{"Ran":{"NotStarted":{"why":"no","errno":2}}}"#;
        for line in [record, not_started, r#"{"Ran":{"Signalled":9}}"#] {
            let reply: SupervisorReply = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&reply).unwrap(), line);
        }
    }
}
