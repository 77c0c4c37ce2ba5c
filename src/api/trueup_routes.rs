//! The requests and replies of the routes under `/v1/trueup`, which Nomad does not have.

use serde::{Deserialize, Serialize};

use crate::model::{DynamicVolume, Job, JobKey, NodeId, PlacementFailures};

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
    /// The volumes that are created or changed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<DynamicVolume>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobPreview {
    pub job: JobKey,
    #[serde(rename = "Shortfalls")]
    pub placement_failures: PlacementFailures,
    /// Why the target would not accept the job at all.
    pub rejection: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    /// It is the rejection of a volume, which `job` names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_volume: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl JobPreview {
    pub fn new(job: JobKey, placement_failures: PlacementFailures) -> Self {
        Self {
            job,
            placement_failures,
            rejection: None,
            moves: Vec::new(),
            is_volume: false,
            warnings: Vec::new(),
        }
    }

    pub fn rejected(job: JobKey, why: String) -> Self {
        Self { rejection: Some(why), ..Self::new(job, Default::default()) }
    }
}

/// An allocation that a change takes off its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Move {
    pub group: String,
    /// The name of the node that it leaves.
    pub from: String,
}
