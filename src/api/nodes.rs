//! The requests and replies for listing and draining nodes.

use serde::{Deserialize, Serialize};

use crate::model::{Nanos, NodeId};

/// The body of `PUT /v1/node/:id/drain`. Without a spec it ends the drain.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct DrainRequest {
    pub drain_spec: Option<DrainSpec>,
    pub mark_eligible: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct DrainSpec {
    /// Zero means no deadline, and a negative one stops everything at once.
    pub deadline: Nanos,
    pub ignore_system_jobs: bool,
}

/// A node in a listing, with the fields that both Nomad and trueup's agent send.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct NodeSummary {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    pub datacenter: String,
    pub node_class: String,
    pub node_pool: String,
    pub status: String,
    pub drain: bool,
    pub scheduling_eligibility: String,
}
