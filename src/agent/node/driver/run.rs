//! One run of a task, as the node hands it to a driver.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::OnceLock;

use tokio::sync::watch;

use super::GroupNetwork;
use crate::agent::node::lifecycle::{Remedy, StartFailure, TaskNews};
use crate::agent::node::supervise::{Bind, LogLimits};
use crate::model::{AllocId, AllocatedPort, AllocatedTask, Dns};

/// Enough to find a run again without its job.
#[derive(Debug)]
pub struct Run {
    pub alloc: AllocId,
    pub task: String,
    pub number: u32,
    /// The driver's own folder for this task, which no task can see.
    pub records: PathBuf,
    /// `<data_dir>/alloc/<id>`
    pub alloc_folder: PathBuf,
    /// `None`: output is discarded.
    pub log_limits: Option<LogLimits>,
    /// Set by a driver whose task has an address of its own.
    pub endpoint: OnceLock<Endpoint>,
}

impl Run {
    pub fn task_folder(&self) -> PathBuf {
        self.alloc_folder.join(&self.task)
    }

    pub fn log_folder(&self) -> PathBuf {
        self.alloc_folder.join("alloc/logs")
    }

    /// The folders that a task with a root of its own is given.
    pub fn standard_binds(&self) -> [Bind; 3] {
        let task = self.task_folder();
        [(&self.alloc_folder, "alloc"), (&task, "local"), (&task, "secrets")].map(
            |(parent, name)| Bind {
                source: parent.join(name),
                target: PathBuf::from("/").join(name),
                read_only: false,
            },
        )
    }
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: IpAddr,
    /// From the port on the host to the port at `address`.
    pub ports: BTreeMap<u16, u16>,
}

/// What to start, with every `${...}` replaced.
#[derive(Clone, Debug, Default)]
pub struct TaskSpec {
    pub job: String,
    pub config: serde_json::Map<String, serde_json::Value>,
    pub env: BTreeMap<String, String>,
    /// Empty for the driver's default.
    pub user: String,
    pub resources: AllocatedTask,
    /// How many MHz one core of this node counts for.
    pub mhz_per_core: u64,
    /// All of the allocation's.
    pub ports: Vec<AllocatedPort>,
    /// The labels of those in the task's own, legacy, `network` block.
    pub own_ports: Vec<String>,
    pub volumes: Vec<VolumeBind>,
    pub dns: Option<Dns>,
    pub network: Option<GroupNetwork>,
    /// The task has run in this allocation before.
    pub is_restart: bool,
}

#[derive(Clone, Debug)]
pub struct VolumeBind {
    pub bind: Bind,
    /// As in `volume_mount`.
    pub propagation: String,
    pub selinux_label: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Run,
    /// With this signal, or the driver's default.
    Stop(Option<String>),
    Kill,
}

/// A run's line to the node: orders come in, news goes out.
pub struct Control {
    orders: watch::Receiver<Order>,
    tell: Box<dyn Fn(TaskNews) + Send + Sync>,
}

impl Control {
    pub fn new(
        orders: watch::Receiver<Order>,
        tell: impl Fn(TaskNews) + Send + Sync + 'static,
    ) -> Self {
        Self { orders, tell: Box::new(tell) }
    }

    pub fn tell(&self, news: TaskNews) {
        (self.tell)(news);
    }

    pub fn is_called_off(&self) -> bool {
        *self.orders.borrow() != Order::Run
    }

    /// Resolves once the task is not to be started after all.
    pub async fn called_off(&self) {
        called_off(&self.orders).await;
    }

    pub async fn next_order(&mut self) -> Order {
        if self.orders.changed().await.is_err() {
            std::future::pending().await
        }
        self.orders.borrow_and_update().clone()
    }

    /// The last order may not have got through.
    pub fn repeat_order(&mut self) {
        self.orders.mark_changed();
    }
}

pub async fn called_off(orders: &watch::Receiver<Order>) {
    if orders.clone().wait_for(|order| *order != Order::Run).await.is_err() {
        std::future::pending().await
    }
}

pub fn passing(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::Retry }
}

pub fn permanent(message: impl Into<String>) -> StartFailure {
    StartFailure { message: message.into(), remedy: Remedy::None }
}

/// `SIGTERM` or `term`.
pub fn signal_number(name: &str) -> Option<i32> {
    let name = name.to_uppercase();
    Some(match name.strip_prefix("SIG").unwrap_or(&name) {
        "ABRT" | "IOT" => libc::SIGABRT,
        "ALRM" => libc::SIGALRM,
        "BUS" => libc::SIGBUS,
        "CHLD" => libc::SIGCHLD,
        "CONT" => libc::SIGCONT,
        "FPE" => libc::SIGFPE,
        "HUP" => libc::SIGHUP,
        "ILL" => libc::SIGILL,
        "INT" => libc::SIGINT,
        "IO" => libc::SIGIO,
        "KILL" => libc::SIGKILL,
        "NULL" => 0,
        "PIPE" => libc::SIGPIPE,
        "PROF" => libc::SIGPROF,
        "PWR" => libc::SIGPWR,
        "QUIT" => libc::SIGQUIT,
        "SEGV" => libc::SIGSEGV,
        "STOP" => libc::SIGSTOP,
        "SYS" => libc::SIGSYS,
        "TERM" => libc::SIGTERM,
        "TRAP" => libc::SIGTRAP,
        "TSTP" => libc::SIGTSTP,
        "TTIN" => libc::SIGTTIN,
        "TTOU" => libc::SIGTTOU,
        "URG" => libc::SIGURG,
        "USR1" => libc::SIGUSR1,
        "USR2" => libc::SIGUSR2,
        "WINCH" => libc::SIGWINCH,
        "XCPU" => libc::SIGXCPU,
        "XFSZ" => libc::SIGXFSZ,
        _ => return None,
    })
}

/// Whether a shutdown of the machine would have left this exit code.
pub fn is_shutdown_code(code: i32) -> bool {
    [128 + libc::SIGTERM, 128 + libc::SIGKILL, 255].contains(&code)
}
