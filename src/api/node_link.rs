//! The messages between a server and a node. Both directions carry whole states rather than
//! changes, so a message can safely be lost, late or repeated.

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

/// Every allocation that the server keeps for one node, including those that have ended. The node
/// deletes the files of any allocation that is not listed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "PackedAssignment", into = "PackedAssignment")]
pub struct Assignment {
    pub index: u64,
    pub allocations: Vec<Assigned>,
}

#[derive(Clone, Debug)]
// RENAME AssignedAlloc
pub struct Assigned {
    pub alloc: Arc<Allocation>,
    /// The job version that the allocation runs, with defaults filled in. An in-place update
    /// changes it.
    pub job: Arc<Job>,
}

/// An assignment as it is sent and stored, with each version of a job only once.
#[derive(Serialize, Deserialize)]
struct PackedAssignment {
    index: u64,
    versions: Vec<(Arc<Job>, Vec<Arc<Allocation>>)>,
}

impl From<Assignment> for PackedAssignment {
    fn from(Assignment { index, allocations }: Assignment) -> Self {
        let mut versions = BTreeMap::new();
        for Assigned { alloc, job } in allocations {
            let version = (alloc.job_key(), alloc.spec_index);
            versions.entry(version).or_insert((job, Vec::new())).1.push(alloc);
        }
        Self { index, versions: versions.into_values().collect() }
    }
}

impl From<PackedAssignment> for Assignment {
    fn from(PackedAssignment { index, versions }: PackedAssignment) -> Self {
        let allocations = versions.into_iter().flat_map(|(job, allocs)| {
            allocs.into_iter().map(move |alloc| Assigned { alloc, job: job.clone() })
        });
        Self { index, allocations: allocations.collect() }
    }
}

/// Every request that a node can make of a server. None names the node, because the connection
/// identifies it.
#[derive(Serialize, Deserialize)]
pub enum NodeCall {
    Heartbeat {
        address: String,
    },
    Register {
        described: Arc<Node>,
        is_starting: bool,
    },
    /// Waits for an assignment whose index is higher than `after`.
    Assignment {
        after: u64,
    },
    LookUp(Lookup),
    Report(Vec<AllocReport>),
    /// Asks the server to garbage collect these allocations.
    Collect(Vec<AllocId>),
    /// Drains the node until its agent starts again.
    Drain {
        within: Nanos,
    },
    /// Lists the node's allocations that have not ended, once their number differs from `known`.
    Remaining {
        known: Option<usize>,
    },
    /// Checks that the node could leave the cluster, without removing it.
    MayLeave,
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum NodeReply {
    /// The call succeeded, and has nothing to return.
    Done,
    /// The reply to a heartbeat.
    Alive {
        roster: Roster,
        /// When the next heartbeat is due.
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
    /// The digest of the last reply. The server waits a while for the answers to change from that.
    pub known: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LookupReply {
    pub digest: String,
    /// The index of the state that the answers come from.
    pub index: u64,
    /// One answer for each query, in the same order.
    pub answers: Vec<Result<serde_json::Value, Unanswered>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
// RENAME QueryError
pub enum Unanswered {
    /// The failure is permanent, so asking again would not help.
    #[error("{0}")]
    Refused(String),
    /// The failure is transient.
    #[error("{0}")]
    Unavailable(String),
}

/// A node's decision on whether an allocation became healthy during a deployment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
// RENAME HealthReport
pub struct HealthVerdict {
    /// The deployment that this report is for. The server ignores a report for an earlier one.
    pub deployment: DeploymentId,
    pub healthy: bool,
    pub at: Time,
}

/// One image pull in progress. `GET /v1/trueup/pulls` returns a list of these.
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
    /// Why there are no figures. Only trueup's agent sends this.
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
    /// The resident set size, in bytes.
    #[serde(rename = "RSS")]
    pub rss: u64,
    pub usage: u64,
    /// The names of the figures that were measured. The others are meaningless.
    #[serde(deserialize_with = "null_as_default")]
    pub measured: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct CpuStats {
    /// A percentage of one core, as are `user_mode` and `system_mode`.
    pub percent: f64,
    pub user_mode: f64,
    pub system_mode: f64,
    /// The usage in MHz, which is the unit of a task's `cpu`.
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
    /// The bytes, in Base64.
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
