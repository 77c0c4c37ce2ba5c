//! The service catalogue's entries, and the queries that a task's templates make.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AllocId, NodeId};

/// A service of one allocation, as its node reports it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ServiceInstance {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    /// Its provider is Consul, where a service is seen from every namespace.
    pub is_consul: bool,
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub address: String,
    pub port: u16,
    /// The worst status among its checks.
    pub health: ServiceHealth,
    /// It passed until its allocation began to take a change to its templates. The server sets this.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restarting: bool,
}

impl ServiceInstance {
    /// Whether it may get traffic.
    pub fn is_passing(&self) -> bool {
        self.health == ServiceHealth::Passing
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceHealth {
    #[default]
    Passing,
    Warning,
    Critical,
}

/// An entry of `GET /v1/service/:name`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ServiceRegistration {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub datacenter: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
    pub create_index: u64,
    pub modify_index: u64,
    /// `meta` and `health` are not in Nomad's API.
    pub meta: BTreeMap<String, String>,
    pub health: ServiceHealth,
}

/// Something that a task reads from outside itself. The result is JSON, shaped as the API of
/// Nomad, Consul or Vault would give it, and `null` for what does not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Query {
    pub subject: QueryKind,
    /// A path, a prefix or a name.
    pub name: String,
    /// `namespace`, `dc`, `choose`, or what is written to Vault.
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QueryKind {
    Variable,
    Variables,
    NomadService,
    NomadServices,
    /// A freshly signed token for the task, with the options `aud` and `ttl`.
    Identity,
    Key,
    Keys,
    Service,
    Services,
    Node,
    Nodes,
    Datacenters,
    Secret,
    Secrets,
    /// A file in the allocation's folder.
    File,
}

impl QueryKind {
    /// The kinds of query that the server answers from variables.
    pub const STORED: [Self; 4] = [Self::Variable, Self::Variables, Self::Key, Self::Keys];

    pub fn is_consul(self) -> bool {
        use QueryKind::*;
        matches!(self, Key | Keys | Service | Services | Node | Nodes | Datacenters)
    }

    /// Whether the answer says where something runs, and so holds no value that may be wrong.
    pub fn is_discovery(self) -> bool {
        use QueryKind::*;
        matches!(
            self,
            NomadService | NomadServices | Service | Services | Node | Nodes | Datacenters
        )
    }

    pub fn is_vault(self) -> bool {
        matches!(self, Self::Secret | Self::Secrets)
    }
}

impl Query {
    /// Whether the answer holds items of the variable at this path.
    pub fn reads_variable(&self, path: &str) -> bool {
        let folder =
            || super::Variable { path: path.to_owned(), ..Default::default() }.consul_key_prefix();
        match self.subject {
            QueryKind::Variable => self.name.split('@').next() == Some(path),
            QueryKind::Key | QueryKind::Keys => {
                folder().is_some_and(|it| it.starts_with(&self.name) || self.name.starts_with(&it))
            }
            _ => false,
        }
    }

    pub fn new(subject: QueryKind, name: impl Into<String>) -> Self {
        Self { subject, name: name.into(), options: BTreeMap::new() }
    }

    /// An empty value sets nothing.
    pub fn with(mut self, option: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.options.insert(option.to_owned(), value.to_owned());
        }
        self
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }
}

/// The options are left out, because they may hold secrets.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.subject {
            QueryKind::Variable => write!(f, "variable {name}"),
            QueryKind::Variables => write!(f, "variables under {name:?}"),
            QueryKind::NomadService | QueryKind::Service => write!(f, "service {name}"),
            QueryKind::NomadServices | QueryKind::Services => f.write_str("the list of services"),
            QueryKind::Identity => f.write_str("the workload identity"),
            QueryKind::Key => write!(f, "key {name}"),
            QueryKind::Keys => write!(f, "keys under {name:?}"),
            QueryKind::Node => write!(f, "node {name:?}"),
            QueryKind::Nodes => f.write_str("the list of nodes"),
            QueryKind::Datacenters => f.write_str("the list of datacenters"),
            QueryKind::Secret => write!(f, "Vault secret {name}"),
            QueryKind::Secrets => write!(f, "Vault secrets under {name}"),
            QueryKind::File => write!(f, "file {name}"),
        }
    }
}
