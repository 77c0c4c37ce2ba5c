//! One run of a task, as the node hands it to a driver.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::agent::node::supervise::{Bind, LogLimits};
use crate::model::{AllocId, AllocatedPort, AllocatedTask, Dns};

/// Identifies one start of a task. This is enough to find the run again without its job.
#[derive(Debug)]
pub struct Run {
    pub alloc: AllocId,
    pub task: String,
    pub number: u32,
    /// The folder where the driver keeps its records of this task. No task can see it.
    pub record_folder: PathBuf,
    /// The allocation's folder, `<data_dir>/alloc/<id>`.
    pub alloc_folder: PathBuf,
    /// `None` means that the task's output is discarded.
    pub log_limits: Option<LogLimits>,
    /// The driver sets this if the task has an IP address of its own.
    pub endpoint: OnceLock<Endpoint>,
    /// What its templates with `env = true` have set, for its services to use.
    pub template_variables: OnceLock<BTreeMap<String, String>>,
}

impl Run {
    pub fn task_folder(&self) -> PathBuf {
        self.alloc_folder.join(&self.task)
    }

    pub fn log_folder(&self) -> PathBuf {
        self.alloc_folder.join("alloc/logs")
    }

    /// Returns the folders that are mounted into a task that has a root of its own.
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

/// A task's or a group's own IP address, and the ports that are published from it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: IpAddr,
    /// Maps each port on the host to the port at `address`.
    pub ports: BTreeMap<u16, u16>,
}

/// The network that the tasks of a `bridge` group share.
#[derive(Clone, Debug)]
pub struct GroupNetwork {
    /// The name of the pause container that holds the network.
    pub container: String,
    pub namespace: PathBuf,
    /// The path of the network's `resolv.conf`.
    pub resolver: PathBuf,
    pub endpoint: Option<Endpoint>,
}

/// What to start, with every `${...}` replaced.
#[derive(Clone, Debug, Default)]
pub struct TaskSpec {
    pub job: String,
    pub config: serde_json::Map<String, serde_json::Value>,
    pub env: BTreeMap<String, String>,
    /// An empty name means the driver's default user.
    pub user: String,
    pub resources: AllocatedTask,
    /// Its `memory_max` is -1.
    pub is_memory_unlimited: bool,
    pub kill_signal: Option<i32>,
    pub kill_timeout: std::time::Duration,
    /// How many MHz one core of this node counts for.
    pub mhz_per_core: u64,
    /// All of the allocation's ports.
    pub ports: Vec<AllocatedPort>,
    /// The labels of the ports in the task's own `network` block, which is a legacy form.
    pub own_ports: Vec<String>,
    pub volumes: Vec<VolumeBind>,
    pub dns: Option<Dns>,
    pub network: Option<GroupNetwork>,
    /// Whether the task has run in this allocation before.
    pub is_restart: bool,
    /// Its image has just been fetched for this start.
    pub is_prefetched: bool,
    /// A `deploy` token submitted the job.
    pub is_restricted: bool,
}

impl TaskSpec {
    /// The agent's setting decides, if it has one.
    pub fn may_reach_host(&self, setting: Option<bool>) -> bool {
        setting.unwrap_or(!self.is_restricted)
    }
}

#[derive(Clone, Debug)]
pub struct VolumeBind {
    pub bind: Bind,
    /// The `propagation_mode` of the `volume_mount` block.
    pub propagation: String,
    pub selinux_label: String,
}
