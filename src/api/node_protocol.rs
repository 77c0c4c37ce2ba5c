//! The messages between a server and a node. Both directions carry whole states rather than
//! changes, so a message can safely be lost, late or repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::directory::{DirectoryVersion, ServiceDirectory};
use super::membership::Roster;
use super::volumes::VolumeReport;
use crate::model::{
    AllocId, Allocation, ClientStatus, DeploymentId, DiskId, DynamicVolume, InputStatus, Job,
    Nanos, Node, Query, ServiceInstance, TaskState, Time,
};

/// Every allocation that the server keeps for one node, including those that have ended. The node
/// deletes the files of any allocation that is not listed, unless they hold sticky data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "PackedAssignment", into = "PackedAssignment")]
pub struct Assignment {
    pub index: u64,
    pub allocations: Vec<AssignedAlloc>,
    pub disks: AssignedDisks,
    /// The dynamic host volumes that are on this node, or are to be made or deleted there.
    pub volumes: Vec<DynamicVolume>,
    /// The state was restored, and the servers wait to hear that nothing unlisted runs here.
    pub awaits_strays: bool,
    /// The servers wait to hear that from another node, so nothing new may start here yet.
    pub defers_starts: bool,
    /// The node has read it from its own disk, where it may have gone out of date. It is never sent.
    pub is_stored: bool,
}

/// The sticky disks on a node. It also keeps any that is in neither list, since servers that were
/// restored from a snapshot do not know them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AssignedDisks {
    pub kept: BTreeSet<DiskId>,
    pub deleted: BTreeSet<DiskId>,
}

/// Names a slot to the node that has its sticky data.
#[derive(Serialize, Deserialize)]
pub struct SlotName {
    pub namespace: String,
    /// `job.group[slot]`
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct AssignedAlloc {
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
    #[serde(default)]
    disks: AssignedDisks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    volumes: Vec<DynamicVolume>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_strays: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    defers_starts: bool,
}

impl From<Assignment> for PackedAssignment {
    fn from(
        Assignment { index, allocations, disks, volumes, awaits_strays, defers_starts, .. }: Assignment,
    ) -> Self {
        let mut versions = BTreeMap::new();
        for AssignedAlloc { alloc, job } in allocations {
            let version = (alloc.job_key(), alloc.spec_index);
            versions.entry(version).or_insert((job, Vec::new())).1.push(alloc);
        }
        Self {
            index,
            versions: versions.into_values().collect(),
            disks,
            volumes,
            awaits_strays,
            defers_starts,
        }
    }
}

impl From<PackedAssignment> for Assignment {
    fn from(
        PackedAssignment { index, versions, disks, volumes, awaits_strays, defers_starts }: PackedAssignment,
    ) -> Self {
        let allocations = versions.into_iter().flat_map(|(job, allocs)| {
            allocs.into_iter().map(move |alloc| AssignedAlloc { alloc, job: job.clone() })
        });
        Self {
            index,
            allocations: allocations.collect(),
            disks,
            volumes,
            awaits_strays,
            defers_starts,
            is_stored: false,
        }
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
    /// Answers `Assignment::awaits_strays`.
    StraysEnded,
    ReportVolumes(Vec<VolumeReport>),
    /// Waits for a directory of another version than `known`.
    Directory {
        known: Option<DirectoryVersion>,
    },
    /// Drains the node until its agent starts again.
    Drain {
        within: Nanos,
    },
    /// Says what each of the node's allocations that have not ended waits for, once their number
    /// differs from `known`.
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
    /// Takes the place of `Assignment` for a caller that knows protocol level 2.
    AssignmentAt(Assignment, StatePosition),
    LookUp(LookupReply),
    Remaining(Vec<String>),
    Directory(DirectoryVersion, ServiceDirectory),
    /// A quorum says that the caller is not a member.
    Removed,
}

/// How far a server's state has come. A later state has a higher index, unless it was restored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatePosition {
    /// When an operator last restored or recovered the cluster.
    pub restored_at: Time,
    pub index: u64,
    /// The latest terms, oldest first. An older copy of the state goes on in a term of its own, so
    /// these give it away even once its index has passed the newer one's.
    #[serde(default)]
    pub terms: Vec<TermStart>,
}

/// Where a leader's term began.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TermStart {
    pub term: u64,
    pub at: Time,
    pub after_index: u64,
}

impl StatePosition {
    /// Whether this state has every write that the state at `earlier` had.
    pub fn includes(&self, earlier: &Self) -> bool {
        let own_term = self.terms.iter().position(|it| Some(it) == earlier.terms.last());
        let is_later = |term: &TermStart| term.after_index >= earlier.index;
        let has_its_term = match own_term {
            Some(nth) => self.terms.get(nth + 1).is_none_or(is_later),
            None => earlier.terms.is_empty() || self.terms.first().is_some_and(is_later),
        };
        has_its_term && self.index >= earlier.index && self.restored_at >= earlier.restored_at
    }
}

/// A node's whole view of one allocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AllocReport {
    pub id: AllocId,
    pub status: ClientStatus,
    /// What the allocation waits for, or why it ended.
    pub description: String,
    /// It runs, and waits for nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_steady: bool,
    /// It has ended because it was told to, and not by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_stopped: bool,
    /// It is ready to take its slot over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_prefetched: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_listed_as_canary: bool,
    pub tasks: BTreeMap<String, TaskState>,
    pub health: Option<HealthReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceInstance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<InputStatus>>,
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
    pub answers: Vec<Result<serde_json::Value, QueryError>>,
    /// The modify index of each variable that the answers come from; zero if it does not exist.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum QueryError {
    /// The failure is permanent, so asking again would not help.
    #[error("{0}")]
    Refused(String),
    /// The failure is transient.
    #[error("{0}")]
    Unavailable(String),
}

/// A node's decision on whether an allocation became healthy during a deployment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthReport {
    /// The deployment that this report is for. The server ignores a report for an earlier one.
    pub deployment: DeploymentId,
    pub healthy: bool,
    pub at: Time,
}
