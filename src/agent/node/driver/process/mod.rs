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
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::signal::{is_shutdown_code, signal_number};
use super::{
    Driver, ExecSession, Run, RunControl, RunInstruction, TaskSpec, Usage, permanent, transient,
};
use crate::agent::node::lifecycle::{Exit, StartFailure, TaskUpdate};
use crate::agent::node::supervise::{
    ProcessOutcome, SupervisorRecord, SupervisorReply, SupervisorRequest, descendants,
};
use crate::host::boot_id;
use crate::model::Time;
use cgroup::Cgroup;
use client::SupervisorClient;
pub use fork_server::ForkServer;
use launch::LaunchPolicy;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confinement {
    /// The `raw_exec` driver.
    None,
    /// The `exec` driver: the task gets its own root, namespaces and cgroup.
    Isolated,
}

pub struct ProcessDriver {
    pub confinement: Confinement,
    /// Whether an isolated task may add capabilities, or share the host's pids or IPC.
    pub allow_privileged: bool,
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
            allow_privileged: self.allow_privileged,
            open_files: self.fork_server.open_files,
        };
        let launch = launch::launch_spec(&policy, run, spec)?;
        let supervisor = SupervisorClient::launch(&self.fork_server, run, &launch).await;
        supervisor
            .map_err(|error| transient(format!("cannot start the task's supervisor: {error}")))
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
                let permanent_errors =
                    [libc::ENOENT, libc::EACCES, libc::EPERM, libc::ENOEXEC, libc::ENOTDIR];
                let is_permanent = errno.is_none_or(|errno| permanent_errors.contains(&errno));
                let failure = if is_permanent { permanent(why) } else { transient(why) };
                return TaskUpdate::StartFailed(failure);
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
}

/// Passes instructions to the supervisor until it reports the task's end. Returns `None` if the
/// supervisor goes away first, or belongs to another run.
async fn follow(
    mut supervisor: SupervisorClient,
    run: &Run,
    control: &mut RunControl,
) -> Option<SupervisorRecord> {
    loop {
        tokio::select! {
            reply = supervisor.receive() => match reply? {
                SupervisorReply::Record(record) if record.run != run.number => return None,
                SupervisorReply::Record(record) if record.outcome.is_some() => return Some(record),
                SupervisorReply::Record(SupervisorRecord { started_at: Some(at), .. }) => {
                    control.send_update(TaskUpdate::Started(Time(at)));
                }
                _ => {}
            },
            instruction = control.next_instruction() => {
                let request = match instruction {
                    RunInstruction::Run => continue,
                    RunInstruction::Kill => SupervisorRequest::Kill,
                    RunInstruction::Stop(name) => {
                        let signal = name.as_deref().and_then(signal_number);
                        SupervisorRequest::Signal(signal.unwrap_or(libc::SIGINT))
                    }
                };
                // If this fails, the supervisor has ended, and the next read will show that.
                let _ = supervisor.send(&request).await;
            }
        }
    }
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
            Some(supervisor) => follow(supervisor, run, control).await,
            None => None,
        };
        match reported.or_else(|| client::read_record(run)) {
            Some(record) => self.final_update(run, record, control).await,
            None if is_new => {
                TaskUpdate::StartFailed(transient("the task's supervisor ended early"))
            }
            None => TaskUpdate::Vanished,
        }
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
        send.await.map_err(|error| format!("cannot reach the task: {error}"))
    }

    async fn usage(&self, run: &Run) -> Result<Usage, String> {
        if let Some(cgroup) = self.cgroup(run) {
            return cgroup
                .usage()
                .map_err(|error| format!("cannot read the task's cgroup: {error}"));
        }
        let supervisor = client::read_record(run).map(|record| record.supervisor);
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
    let tree: Vec<_> = descendants(supervisor).into_iter().filter_map(stat).collect();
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
