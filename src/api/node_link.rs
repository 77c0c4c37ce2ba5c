//! What passes between the server and a node. Both directions carry whole states, never steps, so
//! a message may be lost, late or repeated.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::membership::Roster;
use crate::model::{
    AllocId, Allocation, ClientStatus, DeploymentId, Job, Nanos, Node, Query, ServiceInstance,
    TaskState, Time, null_as_default,
};

/// Every allocation that the server keeps for one node, ended ones included. The node deletes
/// the files of those that are absent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Packed", into = "Packed")]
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

/// An assignment as it is sent and stored, with each version of a job only once.
#[derive(Serialize, Deserialize)]
struct Packed {
    index: u64,
    versions: Vec<(Arc<Job>, Vec<Arc<Allocation>>)>,
}

impl From<Assignment> for Packed {
    fn from(Assignment { index, allocations }: Assignment) -> Self {
        let mut versions = BTreeMap::new();
        for Assigned { alloc, job } in allocations {
            let version = (alloc.job_key(), alloc.spec_index);
            versions.entry(version).or_insert((job, Vec::new())).1.push(alloc);
        }
        Self { index, versions: versions.into_values().collect() }
    }
}

impl From<Packed> for Assignment {
    fn from(Packed { index, versions }: Packed) -> Self {
        let allocations = versions.into_iter().flat_map(|(job, allocs)| {
            allocs.into_iter().map(move |alloc| Assigned { alloc, job: job.clone() })
        });
        Self { index, allocations: allocations.collect() }
    }
}

/// All that a node can ask of a server. None of it names the node: the connection does.
#[derive(Serialize, Deserialize)]
pub enum NodeCall {
    Heartbeat {
        address: String,
    },
    Register {
        described: Arc<Node>,
        is_starting: bool,
    },
    /// Waits for one with a higher index.
    Assignment {
        after: u64,
    },
    LookUp(Lookup),
    Report(Vec<AllocReport>),
    Collect(Vec<AllocId>),
    /// Until the node's agent starts again.
    Drain {
        within: Nanos,
    },
    /// Waits until another number of its allocations have not ended.
    Remaining {
        known: Option<usize>,
    },
    MayLeave,
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum NodeReply {
    Done,
    Alive {
        roster: Roster,
        again_in: Nanos,
        is_registered: bool,
    },
    Assignment(Assignment),
    LookUp(LookupReply),
    Remaining(Vec<String>),
    /// A quorum says that the caller is not a member.
    Removed,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceInstance>,
}

/// What a node asks the server on behalf of one task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub alloc: AllocId,
    pub task: String,
    pub queries: Vec<Query>,
    /// The digest of the last reply. The server waits a while for other answers than those.
    pub known: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LookupReply {
    pub digest: String,
    /// Of the state that the answers come from.
    pub index: u64,
    /// One for each query, in order.
    pub answers: Vec<Result<serde_json::Value, Unanswered>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Unanswered {
    /// Asking again would not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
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

/// The reply of `GET /v1/client/allocation/:id/stats`. A figure that is unknown is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocUsage {
    /// The sum of the running tasks, if each of them could be measured.
    pub resource_usage: Option<ResourceUsage>,
    #[serde(deserialize_with = "null_as_default")]
    pub tasks: BTreeMap<String, TaskUsage>,
    pub timestamp: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TaskUsage {
    pub resource_usage: Option<ResourceUsage>,
    /// Why there are no figures. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<String>,
    pub timestamp: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ResourceUsage {
    pub memory_stats: MemoryStats,
    pub cpu_stats: CpuStats,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct MemoryStats {
    /// Bytes.
    #[serde(rename = "RSS")]
    pub rss: u64,
    pub usage: u64,
    /// The names of the figures that mean something.
    #[serde(deserialize_with = "null_as_default")]
    pub measured: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct CpuStats {
    /// Of one core, as are the two modes.
    pub percent: f64,
    pub user_mode: f64,
    pub system_mode: f64,
    /// MHz, the unit of a task's `cpu`.
    pub total_ticks: f64,
    #[serde(deserialize_with = "null_as_default")]
    pub measured: Vec<String>,
}

/// A message on the WebSocket `GET /v1/client/allocation/:id/exec`, in either direction. An empty
/// one keeps the connection alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecFrame {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<ExecData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<ExecData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<ExecData>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<ExecResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecData {
    /// Base64.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub close: bool,
}

impl ExecData {
    pub fn of(bytes: &[u8]) -> Self {
        Self { data: STANDARD.encode(bytes), close: false }
    }

    pub fn bytes(&self) -> Result<Vec<u8>, base64::DecodeError> {
        STANDARD.decode(&self.data)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TerminalSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecResult {
    pub exit_code: i32,
}
