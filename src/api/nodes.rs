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
    pub status: ListedStatus,
    pub drain: bool,
    pub scheduling_eligibility: Eligibility,
    pub modify_index: u64,
}

impl NodeSummary {
    pub fn is_ready_and_eligible(&self) -> bool {
        self.status == ListedStatus::Ready && self.scheduling_eligibility == Eligibility::Eligible
    }
}

/// A node's status in a listing. Nomad has more of them than trueup's agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListedStatus {
    #[default]
    Initializing,
    Ready,
    Down,
    Disconnected,
    #[serde(untagged)]
    Other(String),
}

impl std::fmt::Display for ListedStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Initializing => "initializing",
            Self::Ready => "ready",
            Self::Down => "down",
            Self::Disconnected => "disconnected",
            Self::Other(status) => status,
        })
    }
}

/// Whether new allocations may be placed on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Eligibility {
    Eligible,
    Ineligible,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Eligibility {
    pub fn of(is_eligible: bool) -> Self {
        if is_eligible { Self::Eligible } else { Self::Ineligible }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_that_a_later_nomad_adds_is_shown_and_is_not_ready() {
        let node = |status, eligibility| -> NodeSummary {
            serde_json::from_value(json!({"Status": status, "SchedulingEligibility": eligibility}))
                .unwrap()
        };
        assert!(node("ready", "eligible").is_ready_and_eligible());
        assert!(!node("ready", "later").is_ready_and_eligible());
        let asleep = node("asleep", "eligible");
        assert!(!asleep.is_ready_and_eligible());
        assert_eq!(
            (asleep.status.to_string(), json!(asleep.status)),
            ("asleep".into(), json!("asleep"))
        );
    }
}
