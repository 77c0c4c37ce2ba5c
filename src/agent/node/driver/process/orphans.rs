//! Finds and kills the processes of a task when its supervisor cannot be asked to, so that the task
//! does not run twice.

use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::{FDTarget, Process};
use rustix::process::Signal;

use crate::agent::node::driver::{Run, to_async_fd};
use crate::agent::node::supervise::{SUPERVISE_ARGUMENT, SupervisorRecord, descendants};
use crate::host::ProcessId;
use crate::model::AllocId;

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

/// Kills the run's supervisor and every process below it.
pub async fn kill_supervisor(data_dir: &Path, run: &Run) {
    let (data_dir, folder) = (data_dir.to_owned(), run.record_folder.clone());
    let kill = move || {
        let found = with_descendants(supervisors(&data_dir, |file| file.starts_with(&folder)));
        found.into_iter().for_each(|process| drop(process.kill()));
    };
    let _ = tokio::task::spawn_blocking(kill).await;
}

/// Signals every process of the allocation, and returns whether there is one.
pub fn signal_alloc(data_dir: &Path, alloc: &AllocId, signal: Option<Signal>) -> bool {
    let shared = data_dir.join("alloc").join(&**alloc).join("alloc");
    let mut roots = marked(&[format!("NOMAD_ALLOC_DIR={}", shared.display())]);
    // The records may have been moved or deleted, and the open file's path shows that.
    roots.extend(supervisors(data_dir, |file| file.iter().any(|name| *name == **alloc)));
    let found = with_descendants(roots);
    if let Some(signal) = signal {
        found.iter().for_each(|process| drop(process.signal(signal)));
    }
    found.into_iter().any(ProcessId::is_alive)
}

pub fn supervised_allocs(data_dir: &Path) -> Vec<AllocId> {
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    let files = all.flat_map(|process| supervisors_files(data_dir, &process));
    let records =
        files.filter(|file| file.ends_with("run.json") || file.ends_with("run.json (deleted)"));
    records.filter_map(|file| Some(file.iter().nth_back(2)?.to_str()?.to_owned().into())).collect()
}

/// Finds the task's first process, the processes that inherited its environment, and all of their
/// descendants.
fn find(marks: &[String], record: &SupervisorRecord) -> Vec<ProcessId> {
    let mut roots = marked(marks);
    roots.retain(|process| process.start >= record.supervisor.start);
    roots.extend(record.process);
    with_descendants(roots)
}

fn processes(is_wanted: impl Fn(&Process) -> bool) -> Vec<ProcessId> {
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    // The id is read first, so that a process that takes over the number is not mistaken for it.
    all.filter_map(|it| ProcessId::of(it.pid).filter(|_| is_wanted(&it))).collect()
}

/// Finds the processes that have all of these entries in their environment.
fn marked(marks: &[String]) -> Vec<ProcessId> {
    processes(|process| {
        let environment =
            std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        marks
            .iter()
            .all(|mark| environment.split(|&byte| byte == 0).any(|it| it == mark.as_bytes()))
    })
}

/// Lists the files that a supervisor of this data folder holds open, among them its record. For any
/// other process the list is empty.
fn supervisors_files(data_dir: &Path, process: &Process) -> Vec<PathBuf> {
    match &process.cmdline().unwrap_or_default()[..] {
        [_, mode, folder] if mode == SUPERVISE_ARGUMENT && Path::new(folder) == data_dir => {}
        _ => return Vec::new(),
    }
    let targets = process.fd().into_iter().flatten().flatten().map(|it| it.target);
    targets.filter_map(|it| if let FDTarget::Path(file) = it { Some(file) } else { None }).collect()
}

/// Finds the supervisors that hold such a file open.
fn supervisors(data_dir: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<ProcessId> {
    processes(|process| supervisors_files(data_dir, process).iter().any(|file| is_wanted(file)))
}

fn with_descendants(mut found: Vec<ProcessId>) -> Vec<ProcessId> {
    for root in found.clone() {
        let below: Vec<_> = descendants(root.pid).into_iter().filter_map(ProcessId::of).collect();
        if root.is_alive() {
            found.extend(below);
        }
    }
    // The task may have started this agent, which must not kill itself.
    let agent = rustix::process::getpid().as_raw_pid();
    found.retain(|process| process.pid != agent);
    found.sort_by_key(|process| (process.pid, process.start));
    found.dedup();
    found
}
