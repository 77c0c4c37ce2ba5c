//! What a node needs of the catalogue to answer DNS queries. Nodes store it too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceDirectory {
    /// Some node has a real Consul, so `.consul` is not ours.
    pub has_consul: bool,
    /// The instances that pass their checks. This map and the next have names in lower case.
    pub services: BTreeMap<String, Vec<DirectoryEntry>>,
    pub nodes: BTreeMap<String, DirectoryEntry>,
    /// The namespaces of previews, whose tasks see no other's services.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub previews: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DirectoryEntry {
    pub namespace: String,
    pub is_consul: bool,
    pub datacenter: String,
    /// Only those that can be part of a DNS name. Others may hold secrets.
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
}

/// The indexes of the catalogue and of the nodes that a directory was made from.
pub type DirectoryVersion = (u64, u64);
