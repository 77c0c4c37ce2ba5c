//! The requests and replies about host volumes.

use serde::{Deserialize, Serialize};

use crate::model::{DynamicVolume, JobKey, NodeId, VolumeId};

/// The body of `PUT /v1/volume/host/create`, and of its reply.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct VolumeRequest {
    pub volume: DynamicVolume,
    /// The `ModifyIndex` that it must have, or zero if it must not exist. Nomad ignores this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect_index: Option<u64>,
}

/// One volume on one node, or one that is on no node yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct VolumeStatus {
    pub name: String,
    /// This and `id` are empty for a `host_volume` of a node's settings.
    pub namespace: String,
    #[serde(rename = "ID")]
    pub id: VolumeId,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub node_name: String,
    pub condition: VolumeCondition,
    pub problem: Option<String>,
    /// The jobs that have it mounted, or that will mount it when they next start.
    pub users: Vec<JobKey>,
    /// Whether groups stay with this node because of it.
    pub is_claimed: bool,
    /// The source that owns it. The client adds this, from the volume's record.
    #[serde(skip)]
    pub owner: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VolumeCondition {
    #[default]
    Pending,
    Ready,
    /// Its node is down or gone, or has a problem with it.
    Unavailable,
    Released,
    Deleting,
}

impl VolumeCondition {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Ready => "ready",
            Self::Unavailable => "unavailable",
            Self::Released => "released",
            Self::Deleting => "deleting",
        }
    }
}

impl VolumeStatus {
    /// Whether some job can run only on this node because of it.
    pub fn ties_a_job_to(&self, node: &NodeId) -> bool {
        self.node_id == *node && self.is_claimed && !self.users.is_empty()
    }

    pub fn is_dynamic(&self) -> bool {
        !self.id.is_empty()
    }
}

/// What a node says of one of its volumes when it is asked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct VolumeUsage {
    pub path: String,
    /// It is `None` if the folder cannot be read in time.
    pub bytes: Option<u64>,
}

/// A node's account of one dynamic volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeReport {
    /// The volume as the node was last told of it, for servers that have forgotten it.
    pub volume: DynamicVolume,
    pub exists: bool,
    pub problem: Option<String>,
}
