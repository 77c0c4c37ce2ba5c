//! The requests and replies for reading and changing jobs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::Reversion;
use crate::model::{
    Allocation, Deployment, EvalId, Evaluation, Job, JobKey, JobKind, PlacementFailures,
    null_as_default,
};

/// A `meta` key that trueup sets to run a sysbatch job again. Nomad reruns such a job only if its
/// tasks change, and a change of `meta` counts as one.
pub const RERUN_META: &str = "trueup_rerun";

/// A job in a listing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobStub {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "ParentID")]
    pub parent_id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "Type")]
    pub kind: JobKind,
    pub priority: i64,
    pub node_pool: String,
    pub periodic: bool,
    pub parameterized_job: bool,
    pub stop: bool,
    pub status: String,
    #[serde(deserialize_with = "null_as_default")]
    pub job_summary: JobSummary,
    pub create_index: u64,
    pub modify_index: u64,
    pub job_modify_index: u64,
    /// Some node keeps sticky data for it. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_sticky_data: bool,
    /// The variables that its running tasks' templates read. Not in Nomad's API.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub reads_variables: BTreeSet<String>,
    /// Those of them whose last value the cluster has reverted. Not in Nomad's API.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reverted_variables: BTreeMap<String, Reversion>,
    /// A replacement could not fetch its image or an artifact. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_prefetch: bool,
    /// A change to what they read has yet to go through all of its allocations. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_inputs_in_flux: bool,
    /// A periodic job's latest launch on schedule, which may have been collected. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_launch: Option<crate::model::Time>,
}

impl JobStub {
    pub fn key(&self) -> JobKey {
        JobKey::new(&self.namespace, &self.id)
    }

    pub fn running(&self) -> u32 {
        self.job_summary.summary.values().map(|group| group.running).sum()
    }
}

/// Everything that the cluster says about one job, read at about the same time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobView {
    pub job: Option<Job>,
    pub evaluations: Vec<Evaluation>,
    pub deployments: Vec<Deployment>,
    pub allocations: Vec<Allocation>,
    /// Only a batch job has one.
    pub summary: JobSummary,
}

impl JobView {
    pub const MOST_IN_ONE_REQUEST: usize = 100;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobSummary {
    #[serde(deserialize_with = "null_as_default")]
    pub summary: BTreeMap<String, GroupSummary>,
    /// Only trueup's agent sends this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<BatchOutcome>,
    /// It is written for Nomad's clients, and never read.
    #[serde(flatten, skip_deserializing)]
    pub about: Option<Box<SummarySubject>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SummarySubject {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub namespace: String,
    pub children: ChildCounts,
    pub create_index: u64,
    pub modify_index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ChildCounts {
    pub pending: u32,
    pub running: u32,
    pub dead: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct GroupSummary {
    pub queued: u32,
    pub starting: u32,
    pub running: u32,
    pub complete: u32,
    pub failed: u32,
    pub lost: u32,
}

/// The outcome so far of a batch job's current version. It is still known after the allocations
/// have been garbage collected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct BatchOutcome {
    pub succeeded: u32,
    /// Why an allocation failed with no retry left, if one has.
    pub failure: Option<String>,
    pub finished: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RegisterRequest {
    pub job: Option<Job>,
    pub enforce_index: bool,
    pub job_modify_index: u64,
    pub preserve_counts: bool,
    pub preserve_resources: bool,
    /// Create a new version even if nothing has changed. Only trueup's agent reads this.
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct WriteReply {
    #[serde(rename = "EvalID")]
    pub eval_id: EvalId,
    pub job_modify_index: u64,
    #[serde(rename = "DispatchedJobID", skip_serializing_if = "String::is_empty")]
    pub dispatched_job_id: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PlanReply {
    pub job_modify_index: u64,
    #[serde(rename = "FailedTGAllocs", deserialize_with = "null_as_default")]
    pub placement_failures: PlacementFailures,
    pub warnings: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RevertRequest {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub enforce_prior_version: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct DispatchRequest {
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub meta: BTreeMap<String, String>,
    /// The payload, in Base64.
    pub payload: Option<String>,
}

impl DispatchRequest {
    pub const MAX_PAYLOAD_BYTES: usize = 16 * 1024;
}
