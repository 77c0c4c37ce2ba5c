//! An evaluation: the record that the scheduler has looked at a job, and what it could not place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeploymentId, EvalId, Time, null_as_default, rfc3339};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EvalStatus {
    #[default]
    Pending,
    Blocked,
    Complete,
    Failed,
    Canceled,
}

/// Why each group could not be placed, by the name of the group.
pub type PlacementFailures = BTreeMap<String, PlacementFailure>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Evaluation {
    #[serde(rename = "ID")]
    pub id: EvalId,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub triggered_by: String,
    pub status: EvalStatus,
    #[serde(rename = "DeploymentID")]
    pub deployment_id: DeploymentId,
    #[serde(rename = "FailedTGAllocs", deserialize_with = "null_as_default")]
    pub placement_failures: PlacementFailures,
    /// Nomad parks an evaluation until a reschedule is due.
    #[serde(with = "rfc3339")]
    pub wait_until: Option<Time>,
    pub create_time: Time,
    pub create_index: u64,
    pub modify_index: u64,
}

/// Which nodes were ruled out for a group, and by what. Nomad calls this an allocation metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PlacementFailure {
    pub nodes_evaluated: u32,
    #[serde(deserialize_with = "null_as_default")]
    pub nodes_available: BTreeMap<String, u32>,
    #[serde(deserialize_with = "null_as_default")]
    pub constraint_filtered: BTreeMap<String, u32>,
    #[serde(deserialize_with = "null_as_default")]
    pub dimension_exhausted: BTreeMap<String, u32>,
    /// How many more allocations than the first could not be placed.
    pub coalesced_failures: u32,
    /// The same reasons as sentences, with the amounts. Not in Nomad's API.
    pub reasons: Vec<String>,
}

impl PlacementFailure {
    pub fn explain(&self) -> String {
        if !self.reasons.is_empty() {
            return self.reasons.join("; ");
        }
        let of = self.nodes_evaluated;
        let filtered = self.constraint_filtered.iter();
        let exhausted = self.dimension_exhausted.iter();
        let reasons: Vec<_> = filtered
            .map(|(rule, nodes)| format!("{nodes} of {of} ruled out by {rule}"))
            .chain(exhausted.map(|(resource, nodes)| format!("{nodes} of {of} lacks {resource}")))
            .collect();
        if reasons.is_empty() {
            "no node is ready in the job's datacenters and node pool".to_owned()
        } else {
            reasons.join("; ")
        }
    }
}

/// One line for a whole job. It names the groups only if the job has several.
pub fn explain_placement_failures(failures: &PlacementFailures, groups_in_job: usize) -> String {
    let explain = |(group, failure): (&String, &PlacementFailure)| match groups_in_job {
        0 | 1 => failure.explain(),
        _ => format!("group {group}: {}", failure.explain()),
    };
    failures.iter().map(explain).collect::<Vec<_>>().join("; ")
}
