//! A machine that runs allocations, as it describes itself.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::job::HostAccess;
use super::{NodeId, Time, null_as_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    #[default]
    Ready,
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    /// The server sets this field and the next five.
    pub status: NodeStatus,
    pub status_since: Time,
    /// Allocations are being moved away, and no new ones come.
    pub drain: bool,
    /// When the allocations that are still there are stopped without waiting for replacements.
    pub drain_deadline: Option<Time>,
    pub drain_ignores_system_jobs: bool,
    /// No new allocations come, and those that run stay.
    pub ineligible: bool,
    /// Without the `attr.` prefix: `kernel.name`, `unique.hostname`.
    #[serde(deserialize_with = "null_as_default")]
    pub attributes: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub meta: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub drivers: BTreeMap<String, DriverInfo>,
    #[serde(deserialize_with = "null_as_default")]
    pub host_volumes: BTreeMap<String, HostVolume>,
    /// Not in Nomad's API.
    pub capacity: Capacity,
}

impl Node {
    /// The value of `node.datacenter`, `attr.kernel.name`, `meta.rack` and their like.
    pub fn lookup(&self, name: &str) -> Option<&str> {
        match name.split_once('.')? {
            ("node", "unique.id") => Some(&self.id),
            ("node", "unique.name") => Some(&self.name),
            ("node", "datacenter") => Some(&self.datacenter),
            ("node", "region") => Some("global"),
            ("node", "class") => Some(&self.node_class),
            ("node", "pool") => Some(&self.node_pool),
            ("attr", key) => self.attributes.get(key).map(String::as_str),
            ("meta", key) => self.meta.get(key).map(String::as_str),
            _ => None,
        }
    }

    /// Whether the drain is from `agent stop --drain`, and so ends when the agent starts again. An
    /// operator's drain differs in that it also makes the node ineligible.
    pub fn drains_until_restarted(&self) -> bool {
        self.drain && !self.ineligible
    }

    /// Whether its settings let anybody's task of this driver reach it in this way.
    pub fn allows(&self, access: HostAccess, driver: &str) -> bool {
        self.attributes.get(&access.attribute(driver)).is_some_and(|it| it == "true")
    }

    pub fn has_consul(&self) -> bool {
        self.attributes.contains_key("consul.address")
    }

    pub fn is_schedulable(&self) -> bool {
        self.status == NodeStatus::Ready && !self.drain && !self.ineligible
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct DriverInfo {
    pub detected: bool,
    pub healthy: bool,
    /// Why the driver is not healthy. A placement failure quotes it.
    pub health_description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct HostVolume {
    pub path: String,
    pub read_only: bool,
    /// Every node that has it sees the same data, so no group stays with one of them. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
    /// Why the volume cannot be used now. Not in Nomad's API.
    pub unavailable: Option<String>,
}

/// What the scheduler may hand out on a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Capacity {
    pub cpu_mhz: u64,
    /// The ids of the cores that `cores` may reserve.
    pub cores: Vec<u16>,
    pub memory_mb: u64,
    pub disk_mb: u64,
    /// The address of each host network. `default` is always there.
    pub networks: BTreeMap<String, String>,
    pub min_dynamic_port: u16,
    pub max_dynamic_port: u16,
    /// Ports that something other than our tasks holds.
    pub foreign_ports: BTreeSet<u16>,
}
