//! One run of a task, as the node hands it to a driver.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::OnceLock;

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

#[derive(Clone, Debug)]
pub struct GroupNetwork {
    pub container: String,
    pub namespace: PathBuf,
    /// Its `resolv.conf`.
    pub resolver: PathBuf,
    pub endpoint: Option<Endpoint>,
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
