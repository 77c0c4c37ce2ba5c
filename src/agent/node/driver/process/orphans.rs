//! Kills the processes of a task whose supervisor was killed, so that the task does not run twice.

use std::time::Duration;

use crate::agent::node::driver::{Run, to_async_fd};
use crate::agent::node::supervise::{SupervisorRecord, descendants};
use crate::host::ProcessId;

/// A process may fork while it is being killed, so killing is repeated up to this many times.
const ROUNDS: usize = 20;
const ROUND_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn kill(run: &Run, record: &SupervisorRecord) {
    let marks = [format!("NOMAD_ALLOC_ID={}", run.alloc), format!("NOMAD_TASK_NAME={}", run.task)];
    for _ in 0..ROUNDS {
        let (marks, record) = (marks.clone(), record.clone());
        let kill = move || find(&marks, &record).into_iter().filter_map(ProcessId::kill).collect();
        let killed: Vec<_> = tokio::task::spawn_blocking(kill).await.unwrap_or_default();
        if killed.is_empty() {
            return;
        }
        let ended = async {
            for process in killed.into_iter().filter_map(|process| to_async_fd(process).ok()) {
                let _ = process.readable().await;
            }
        };
        let _ = tokio::time::timeout(ROUND_TIMEOUT, ended).await;
    }
}

/// Finds the task's first process, the processes that inherited its environment, and all of their
/// descendants.
fn find(marks: &[String], record: &SupervisorRecord) -> Vec<ProcessId> {
    let is_marked = |process: &ProcessId| {
        let environment =
            std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        let has =
            |mark: &String| environment.split(|&byte| byte == 0).any(|it| it == mark.as_bytes());
        process.start >= record.supervisor.start && marks.iter().all(has)
    };
    let all_processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let marked = all_processes.filter_map(|process| ProcessId::of(process.pid)).filter(is_marked);
    let mut found: Vec<_> = marked.chain(record.process).collect();
    for root in found.clone() {
        let below: Vec<_> = descendants(root.pid).into_iter().filter_map(ProcessId::of).collect();
        if root.is_alive() {
            found.extend(below);
        }
    }
    // The task may have started this agent, which must not kill itself.
    let agent = rustix::process::getpid().as_raw_pid();
    found.retain(|process| process.pid != agent);
    found
}
