//! All of the agent's settings, with their defaults.

use std::collections::BTreeMap;

use super::external::ExternalSettings;
use crate::agent::node::dns::DnsSettings;
use crate::agent::node::driver::EngineSettings;
use crate::model::{HostVolume, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The node's name. `None` stands for the host name.
    pub name: Option<String>,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    pub meta: BTreeMap<String, String>,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub host_networks: BTreeMap<String, HostNetwork>,
    pub network_interface: Option<String>,
    pub min_dynamic_port: u16,
    pub max_dynamic_port: u16,
    pub cpu_total_compute: Option<u64>,
    pub memory_total_mb: Option<u64>,
    pub gc_interval: Nanos,
    pub gc_disk_usage_threshold: f64,
    pub gc_inode_usage_threshold: f64,
    /// How long one start may wait for its tokens and for what its templates read.
    pub input_timeout: Nanos,
    /// These two are `None` unless they are set. They then hold only for jobs that are not restricted.
    pub raw_exec_enabled: Option<bool>,
    pub exec_allow_privileged: Option<bool>,
    pub docker: EngineSettings,
    pub podman: EngineSettings,
    pub external: ExternalSettings,
    pub dns: DnsSettings,
    /// This setting and the ones below belong to the server, which also has their defaults.
    pub gc_max_allocs: Option<usize>,
    pub job_gc_threshold: Option<Nanos>,
    pub heartbeat_grace: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostNetwork {
    pub interface: Option<String>,
    pub cidr: Option<ipnet::IpNet>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            datacenter: "dc1".into(),
            node_class: String::new(),
            node_pool: "default".into(),
            meta: BTreeMap::new(),
            host_volumes: BTreeMap::new(),
            host_networks: BTreeMap::new(),
            network_interface: None,
            min_dynamic_port: 20_000,
            max_dynamic_port: 32_000,
            cpu_total_compute: None,
            memory_total_mb: None,
            gc_interval: Nanos::from_mins(1),
            gc_disk_usage_threshold: 80.0,
            gc_inode_usage_threshold: 70.0,
            input_timeout: Nanos::from_mins(30),
            raw_exec_enabled: None,
            exec_allow_privileged: None,
            docker: EngineSettings::default(),
            podman: EngineSettings::default(),
            external: ExternalSettings::default(),
            dns: DnsSettings::default(),
            gc_max_allocs: None,
            job_gc_threshold: None,
            heartbeat_grace: None,
        }
    }
}
