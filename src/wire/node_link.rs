//! What passes between the server and a node. Both directions carry whole states, never steps, so
//! a message may be lost, late or repeated.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{AllocId, Allocation, ClientStatus, DeploymentId, Job, TaskState, Time};

/// Every allocation that the server keeps for one node, ended ones included. The node deletes
/// the files of those that are absent.
#[derive(Clone, Debug, Default)]
pub struct Assignment {
    pub index: u64,
    pub allocations: Vec<Assigned>,
}

#[derive(Clone, Debug)]
pub struct Assigned {
    pub alloc: Arc<Allocation>,
    /// The version that the allocation runs, with defaults filled in. An update in place changes it.
    pub job: Arc<Job>,
}

/// A node's whole view of one allocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AllocReport {
    pub id: AllocId,
    pub status: ClientStatus,
    /// What the allocation waits for, or why it ended.
    pub description: String,
    pub tasks: BTreeMap<String, TaskState>,
    pub health: Option<HealthVerdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthVerdict {
    /// The rollout that this verdict is for. The server ignores one for an earlier rollout.
    pub deployment: DeploymentId,
    pub healthy: bool,
    pub at: Time,
}

/// The reply of `GET /v1/trueup/pulls`: a list of the pulls in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PullProgress {
    pub image: String,
    /// The allocations that wait for it.
    pub allocations: Vec<AllocId>,
    pub bytes: u64,
    /// `None` until the engine has said how large the layers are.
    pub total_bytes: Option<u64>,
}
