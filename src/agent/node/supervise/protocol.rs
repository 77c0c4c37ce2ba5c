//! What the agent and a supervisor say to each other, as lines of JSON.
//!
//! A supervisor may be older than the agent that adopts it, so [`Request`] and [`Record`] can only
//! grow. [`Launch`] always comes from the same binary.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::logs::LogLimits;
use crate::host::ProcessId;

pub const RECORD_FORMAT: u32 = 1;

/// The first line on the first connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub run: u32,
    /// Where the [`Record`] is kept.
    pub record: PathBuf,
    pub task: String,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    /// `None`: the agent's user.
    pub user: Option<User>,
    pub oom_score_adj: Option<i32>,
    /// The soft limit. `None`: no limit.
    pub open_files: Option<u64>,
    pub alloc_folder: PathBuf,
    pub log_folder: PathBuf,
    /// `None`: output is discarded.
    pub log_limits: Option<LogLimits>,
    /// A network namespace to join.
    pub network: Option<PathBuf>,
    pub isolation: Option<Isolation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Isolation {
    /// An empty folder, over which the task's root is built where only the task sees it.
    pub root: PathBuf,
    pub binds: Vec<Bind>,
    pub own_pids: bool,
    pub own_ipc: bool,
    /// The cgroups that the task joins.
    pub cgroups: Vec<PathBuf>,
    /// A bit for each capability that the task keeps.
    pub capabilities: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Signal the task's first process.
    Signal(i32),
    /// End every process of the task.
    Kill,
    /// Run a command beside the task, on the three descriptors sent with this line. The answer is
    /// a [`Reply::Ran`]; hanging up first kills the command.
    Exec { argv: Vec<String>, terminal: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Sent to each new connection, and again when the task has ended.
    Record(Record),
    Ran(Outcome),
}

/// All that is known of one run of a task. Also kept in a file, for an agent that was away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub run: u32,
    pub boot: String,
    pub supervisor: ProcessId,
    /// Absent where the task has process ids of its own.
    pub process: Option<ProcessId>,
    /// Nanoseconds since the Unix epoch.
    pub started_at: Option<i64>,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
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
        let exec = Request::Exec { argv: vec!["sh".into()], terminal: true };
        let lines = [Request::Signal(15), Request::Kill, exec].map(|it| to_line(&it).unwrap());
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
            let reply: Reply = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&reply).unwrap(), line);
        }
    }
}
