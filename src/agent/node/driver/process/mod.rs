//! The `raw_exec` and `exec` drivers, which run a process under a supervisor. `exec` also isolates
//! the process from the host.

pub mod account;
mod cgroup;
mod client;
mod exec;
mod fork_server;
mod launch;
mod orphans;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::Signal;
use tokio::time::{Instant, sleep_until, timeout};

use super::failure::spawn_failure;
use super::signal::{is_shutdown_code, signal_number};
use super::{Driver, ExecSession, Run, RunControl, RunInstruction, TaskSpec, Usage, transient};
use crate::agent::node::lifecycle::{Exit, StartFailure, TaskUpdate};
use crate::agent::node::supervise::{
    ProcessOutcome, SupervisorRecord, SupervisorReply, SupervisorRequest, recent_descendants,
};
use crate::host::boot_id;
use crate::model::{AllocId, Time};
use cgroup::Cgroup;
use client::SupervisorClient;
pub use fork_server::ForkServer;
use launch::LaunchPolicy;

/// How long a supervisor has to report the end of a task that it was told to kill. This is longer
/// than its own wait for leftover processes.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a supervisor has to take a task or a signal.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confinement {
    /// The `raw_exec` driver.
    None,
    /// The `exec` driver: the task gets its own root, namespaces and cgroup.
    Isolated,
}

pub struct ProcessDriver {
    pub confinement: Confinement,
    /// Whether an isolated task may have more rights than an ordinary user.
    pub allow_privileged: Option<bool>,
    pub fork_server: Arc<ForkServer>,
}

impl ProcessDriver {
    /// Returns the reason why this machine cannot isolate a task, or `None` if it can.
    pub fn why_isolation_is_unavailable() -> Option<String> {
        use rustix::thread::CapabilitySet;
        let capabilities = rustix::thread::capabilities(None).map(|sets| sets.effective);
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let version: Vec<u32> =
            release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if !rustix::process::geteuid().is_root() {
            Some("isolation needs an agent that runs as root".into())
        } else if !capabilities.is_ok_and(|set| set.contains(CapabilitySet::SYS_ADMIN)) {
            Some("isolation needs the capability SYS_ADMIN".into())
        } else if version < vec![5, 12] {
            Some(format!("isolation needs Linux 5.12, and this is {release}"))
        } else {
            cgroup::why_unavailable()
        }
    }

    fn cgroup(&self, run: &Run) -> Option<Cgroup> {
        (self.confinement == Confinement::Isolated).then(|| Cgroup::of(run))
    }

    async fn launch(&self, run: &Run, spec: TaskSpec) -> Result<SupervisorClient, StartFailure> {
        let policy = LaunchPolicy {
            is_isolated: self.confinement == Confinement::Isolated,
            allow_privileged: spec.may_reach_host(self.allow_privileged),
            open_files: self.fork_server.open_files,
        };
        if let Some(cgroup) = self.cgroup(run) {
            cgroup.prepare_parent().await.map_err(transient)?;
        }
        let launch = launch::launch_spec(&policy, run, spec)?;
        let supervisor = in_time(SupervisorClient::launch(&self.fork_server, run, &launch)).await;
        supervisor.map_err(|error| {
            if error.kind() == std::io::ErrorKind::TimedOut {
                self.fork_server.kill();
            }
            transient(format!("cannot start the task's supervisor: {error}"))
        })
    }

    /// Turns a supervisor's last record into the run's final update, and kills any orphans.
    async fn final_update(
        &self,
        run: &Run,
        record: SupervisorRecord,
        control: &RunControl,
    ) -> TaskUpdate {
        let exit = match record.outcome {
            Some(ProcessOutcome::NotStarted { why, errno }) => {
                return TaskUpdate::StartFailed(spawn_failure(why, errno));
            }
            Some(ProcessOutcome::Exited(code)) => Exit::Code(code),
            Some(ProcessOutcome::Signalled(signal)) => Exit::Signal(signal),
            None => Exit::Unknown("its supervisor was killed".into()),
        };
        let (code, is_lost) = match exit {
            Exit::Code(code) => (code, false),
            Exit::Signal(signal) => (128 + signal, false),
            _ => (0, true),
        };
        if (is_lost || is_shutdown_code(code)) && record.boot != boot_id() {
            return TaskUpdate::Vanished;
        }
        if let Some(at) = record.started_at {
            control.send_update(TaskUpdate::Started(Time(at)));
        }
        if is_lost {
            orphans::kill(run, &record).await;
        }
        let was_killed = code == 128 + libc::SIGKILL;
        if was_killed && self.cgroup(run).is_some_and(|cgroup| cgroup.ran_out_of_memory()) {
            return TaskUpdate::Exited(Exit::OutOfMemory);
        }
        TaskUpdate::Exited(exit)
    }

    /// Passes instructions to the supervisor until it reports the task's end or goes away, and
    /// returns its last record of this run.
    async fn follow(
        &self,
        mut supervisor: SupervisorClient,
        run: &Run,
        control: &mut RunControl,
        is_new: bool,
    ) -> Option<SupervisorRecord> {
        let mut start_deadline = is_new.then(|| Instant::now() + REPLY_TIMEOUT);
        let (mut last, mut kill_deadline) = (None, None);
        loop {
            tokio::select! {
                reply = supervisor.receive() => match reply {
                    None => return last,
                    Some(SupervisorReply::Record(record)) if record.run != run.number => return None,
                    Some(SupervisorReply::Record(record)) if record.outcome.is_some() => {
                        return Some(record);
                    }
                    Some(SupervisorReply::Record(record)) => {
                        if let Some(at) = record.started_at {
                            control.send_update(TaskUpdate::Started(Time(at)));
                        }
                        if !is_new {
                            control.send_update(TaskUpdate::Alive);
                        }
                        (last, start_deadline) = (Some(record), None);
                    }
                    Some(SupervisorReply::Ran(_)) => {}
                },
                instruction = control.next_instruction() => {
                    let request = match instruction {
                        RunInstruction::Run => continue,
                        RunInstruction::Kill => {
                            kill_deadline = Some(Instant::now() + KILL_TIMEOUT);
                            SupervisorRequest::Kill
                        }
                        RunInstruction::Stop(name) => {
                            let signal = name.as_deref().and_then(signal_number);
                            SupervisorRequest::Signal(signal.unwrap_or(libc::SIGINT))
                        }
                    };
                    // If this fails, the supervisor has ended, and the next read will show that.
                    let _ = supervisor.send(&request).await;
                }
                Some(()) = async { sleep_until(start_deadline?).await; Some(()) } => {
                    self.fork_server.kill();
                    orphans::kill_supervisor(&self.fork_server.data_dir, run).await;
                    start_deadline = None;
                }
                // The supervisor is frozen, or the task is stuck in the kernel.
                Some(()) = async { sleep_until(kill_deadline?).await; Some(()) } => {
                    orphans::kill_supervisor(&self.fork_server.data_dir, run).await;
                    kill_deadline = Some(Instant::now() + KILL_TIMEOUT);
                }
            }
        }
    }
}

async fn in_time<T>(call: impl Future<Output = std::io::Result<T>>) -> std::io::Result<T> {
    timeout(REPLY_TIMEOUT, call).await?
}

#[async_trait]
impl Driver for ProcessDriver {
    fn has_own_root(&self) -> bool {
        self.confinement == Confinement::Isolated
    }

    fn inherited_env(&self) -> BTreeMap<String, String> {
        launch::base_environment(self.has_own_root(), None)
    }

    async fn run(&self, run: &Run, spec: Option<TaskSpec>, control: &mut RunControl) -> TaskUpdate {
        let is_new = spec.is_some();
        let supervisor = match spec {
            Some(_) if control.is_cancelled() => return TaskUpdate::Vanished,
            Some(spec) => match self.launch(run, spec).await {
                Ok(supervisor) => Some(supervisor),
                Err(failure) => return TaskUpdate::StartFailed(failure),
            },
            None => SupervisorClient::reconnect(run, control).await,
        };
        let reported = match supervisor {
            Some(supervisor) => self.follow(supervisor, run, control, is_new).await,
            None => None,
        };
        let record = match reported {
            Some(SupervisorRecord { outcome: Some(_), .. }) => reported,
            // If there is no record at all, `check_records` has found that none is needed.
            _ => client::read_record(run).ok().flatten().or(reported),
        };
        match record {
            Some(record) => self.final_update(run, record, control).await,
            None if is_new => {
                TaskUpdate::StartFailed(transient("the task's supervisor ended early"))
            }
            None => {
                // A record that a power cut has torn would be taken for the next run's.
                let _ = std::fs::remove_file(client::record_path(run));
                TaskUpdate::Vanished
            }
        }
    }

    fn check_records(&self, run: &Run, has_started: bool) -> Result<(), PathBuf> {
        client::check_records(run, has_started)
    }

    fn supervised_allocs(&self) -> Vec<AllocId> {
        orphans::supervised_allocs(&self.fork_server.data_dir)
    }

    async fn signal_alloc(&self, alloc: &AllocId, signal: Option<Signal>) -> Result<bool, String> {
        let (data_dir, alloc) = (self.fork_server.data_dir.clone(), alloc.clone());
        let signal_all = move || orphans::signal_alloc(&data_dir, &alloc, signal);
        tokio::task::spawn_blocking(signal_all).await.map_err(|error| error.to_string())
    }

    async fn release(&self, run: &Run) {
        if let Some(cgroup) = self.cgroup(run) {
            cgroup.remove().await;
        }
    }

    async fn signal(&self, run: &Run, number: i32) -> Result<(), String> {
        let send = async {
            let mut supervisor = SupervisorClient::connect(run).await?;
            // The supervisor sends its record on each connection once it has accepted it.
            supervisor.receive().await.ok_or(std::io::ErrorKind::ConnectionReset)?;
            supervisor.send(&SupervisorRequest::Signal(number)).await
        };
        in_time(send).await.map_err(|error| format!("cannot reach the task: {error}"))
    }

    async fn usage(&self, run: &Run) -> Result<Usage, String> {
        if let Some(cgroup) = self.cgroup(run) {
            return cgroup
                .usage()
                .map_err(|error| format!("cannot read the task's cgroup: {error}"));
        }
        let supervisor = client::read_record(run).ok().flatten().map(|record| record.supervisor);
        let supervisor = supervisor.filter(|it| it.is_alive()).ok_or("the task is not running")?;
        let measured =
            tokio::task::spawn_blocking(move || usage_of_descendants(supervisor.pid)).await;
        measured.ok().flatten().ok_or_else(|| "/proc does not show the task's processes".into())
    }

    async fn exec(&self, run: &Run, session: ExecSession) -> Result<i32, String> {
        exec::run(run, session).await.map_err(|error| error.to_string())
    }
}

/// Adds up the usage of the supervisor's descendants. The CPU time of a process that has ended is
/// in the totals of the process that reaped it.
fn usage_of_descendants(supervisor: i32) -> Option<Usage> {
    let stat = |pid| procfs::process::Process::new(pid).and_then(|process| process.stat()).ok();
    let root = stat(supervisor)?;
    let tree: Vec<_> = recent_descendants(supervisor).into_iter().filter_map(stat).collect();
    tree.first()?;
    let time = |reaped: i64, own: fn(&procfs::process::Stat) -> u64| {
        let ticks = reaped.unsigned_abs() + tree.iter().map(own).sum::<u64>();
        Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
    };
    Some(Usage {
        user_time: time(root.cutime, |it| it.utime + it.cutime.unsigned_abs()),
        system_time: time(root.cstime, |it| it.stime + it.cstime.unsigned_abs()),
        memory_bytes: tree.iter().map(|it| it.rss).sum::<u64>() * procfs::page_size(),
    })
}
