//! Networks and their ports.

use serde::{Deserialize, Serialize};

use super::{List, Map};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Network {
    pub mode: String,
    pub device: String,
    #[serde(rename = "CIDR")]
    pub cidr: String,
    #[serde(rename = "IP")]
    pub ip: String,
    #[serde(rename = "DNS")]
    pub dns: Option<Box<Dns>>,
    pub reserved_ports: List<Port>,
    pub dynamic_ports: List<Port>,
    pub hostname: String,
    #[serde(rename = "MBits")]
    pub mbits: Option<i64>,
    #[serde(rename = "CNI")]
    pub cni: Option<Box<Cni>>,
}

impl Network {
    pub fn mode(&self) -> &str {
        if self.mode.is_empty() { "host" } else { &self.mode }
    }

    /// Static ports, then dynamic ones.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.reserved_ports.iter().chain(&self.dynamic_ports)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Port {
    pub label: String,
    /// The static port, or 0 for a dynamic one.
    pub value: i64,
    /// The port inside the task; 0 or -1 for the same as on the host.
    pub to: i64,
    pub host_network: String,
    pub ignore_collision: bool,
}

impl Port {
    pub fn static_port(&self) -> Option<u16> {
        u16::try_from(self.value).ok().filter(|&port| port != 0)
    }

    pub fn host_network(&self) -> &str {
        if self.host_network.is_empty() { "default" } else { &self.host_network }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Dns {
    pub servers: List<String>,
    pub searches: List<String>,
    pub options: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Cni {
    pub args: Map<String>,
}
