//! The requests and replies of the routes under `/v1/trueup`, which Nomad does not have.

use serde::{Deserialize, Serialize};

use crate::model::{Job, JobKey, NodeId, PlacementFailures};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AgentInfo {
    pub version: String,
    pub pid: u32,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
}

/// Asks whether several changes fit together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PreviewRequest {
    pub register: Vec<Job>,
    pub remove: Vec<JobKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobPreview {
    pub job: JobKey,
    #[serde(rename = "Shortfalls")]
    pub placement_failures: PlacementFailures,
    /// Why the target would not accept the job at all.
    pub rejection: Option<String>,
}
