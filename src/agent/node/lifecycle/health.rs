//! Tracks the health of an allocation that is part of a rollout, or was moved off a draining node.

use serde::{Deserialize, Serialize};

use super::time::MonotonicTime;
use crate::api::HealthReport;
use crate::model::{Allocation, DeploymentId, HealthSource, ResolvedUpdate, TaskGroup};

/// Only the result is stored. The timers start again when the agent does, because time that nobody
/// observed proves nothing about health.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Health {
    #[serde(rename = "verdict")]
    pub result: Option<HealthReport>,
    #[serde(skip)]
    pub tracker: Option<HealthTracker>,
}

/// The timers that run until there is a result.
#[derive(Clone, Debug)]
pub(super) struct HealthTracker {
    pub deployment: DeploymentId,
    pub rules: ResolvedUpdate,
    /// When `healthy_deadline` began to count.
    pub since: Option<MonotonicTime>,
    /// Since when it has not counted, because something is being fetched.
    pub paused_since: Option<MonotonicTime>,
    /// Since when the tasks have been up and the checks passing, without a break.
    pub healthy_since: Option<MonotonicTime>,
}

impl Health {
    pub fn assign(&mut self, alloc: &Allocation, group: &TaskGroup) {
        let deployment = &alloc.deployment_id;
        self.result.take_if(|result| result.deployment != *deployment);
        self.tracker.take_if(|tracker| tracker.deployment != *deployment);
        let mut rules = group.update.clone().unwrap_or_default().resolve();
        let migrate = group.migrate().filter(|_| alloc.is_migration && deployment.is_empty());
        if let Some(migrate) = migrate {
            rules.health_check = migrate.health_check;
            rules.min_healthy_time = migrate.min_healthy_time;
            rules.healthy_deadline = migrate.healthy_deadline;
        }
        let node_decides = (!deployment.is_empty() || migrate.is_some())
            && rules.health_check != HealthSource::Manual;
        if node_decides && self.result.is_none() && self.tracker.is_none() {
            let deployment = deployment.clone();
            self.tracker = Some(HealthTracker {
                deployment,
                rules,
                since: None,
                paused_since: None,
                healthy_since: None,
            });
        }
    }

    pub fn wake_at(&self) -> Option<MonotonicTime> {
        let HealthTracker { rules, since, paused_since, healthy_since, .. } =
            self.tracker.as_ref()?;
        let since = since.filter(|_| paused_since.is_none());
        let healthy_at = healthy_since.map(|good| good + rules.min_healthy_time);
        healthy_at.into_iter().chain(since.map(|since| since + rules.healthy_deadline)).min()
    }
}
