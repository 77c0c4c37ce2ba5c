//! A deployment: the rollout of one job version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeploymentId, Nanos, Time, null_as_default, rfc3339};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeploymentStatus {
    #[default]
    Running,
    Successful,
    Failed,
    Cancelled,
    /// Paused, or one of the waiting states of Nomad's multi-region rollouts.
    #[serde(other)]
    Paused,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Deployment {
    #[serde(rename = "ID")]
    pub id: DeploymentId,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    /// The `JobModifyIndex` of the version being rolled out.
    pub job_spec_modify_index: u64,
    #[serde(deserialize_with = "null_as_default")]
    pub task_groups: BTreeMap<String, GroupRollout>,
    pub status: DeploymentStatus,
    pub status_description: String,
    /// It failed before any of its tasks had run, so it resumes if they start later.
    /// Not in Nomad's API.
    pub may_resume: bool,
    /// Whether its failure made the cluster roll the job back. Not in Nomad's API, nor in that of
    /// an older agent; the client fills it in for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverted: Option<bool>,
    /// Not in Nomad's API.
    pub failed_at: Option<Time>,
    pub create_time: Time,
    pub modify_time: Time,
    pub create_index: u64,
    pub modify_index: u64,
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Paused)
    }

    /// Whether it is active, or may become so again.
    pub fn is_open(&self) -> bool {
        self.is_active() || self.may_resume
    }

    /// Whether the cluster has failed this deployment, and is rolling the job back or has done so.
    pub fn is_reverting(&self) -> bool {
        self.status == DeploymentStatus::Failed && self.reverted == Some(true)
    }

    pub fn awaits_promotion(&self) -> bool {
        self.task_groups.values().any(GroupRollout::awaits_promotion)
    }

    /// Whether every canary is healthy, so that the rollout only waits for promotion.
    pub fn canaries_are_ready(&self) -> bool {
        let mut gated =
            self.task_groups.values().filter(|group| group.awaits_promotion()).peekable();
        gated.peek().is_some() && gated.all(|group| group.healthy_allocs >= group.desired_canaries)
    }

    pub fn auto_promotes(&self) -> bool {
        self.task_groups.values().all(|group| group.auto_promote || !group.awaits_promotion())
    }

    pub fn auto_reverts(&self) -> bool {
        self.task_groups.values().any(|group| group.auto_revert)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct GroupRollout {
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub progress_deadline: Nanos,
    #[serde(with = "rfc3339")]
    pub require_progress_by: Option<Time>,
    pub promoted: bool,
    pub desired_canaries: u32,
    pub desired_total: u32,
    pub placed_allocs: u32,
    pub healthy_allocs: u32,
    pub unhealthy_allocs: u32,
}

impl GroupRollout {
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }

    /// Starts the progress deadline again.
    pub fn made_progress(&mut self, at: Time) {
        if self.progress_deadline > Nanos::ZERO {
            self.require_progress_by =
                self.require_progress_by.max(Some(at + self.progress_deadline));
        }
    }
}
