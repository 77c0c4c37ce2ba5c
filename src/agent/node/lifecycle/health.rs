//! The verdict on an allocation that is part of a rollout, or was moved off a draining node.

use serde::{Deserialize, Serialize};

use crate::api::HealthVerdict;
use crate::model::{Allocation, DeploymentId, HealthSource, ResolvedUpdate, TaskGroup, Time};

/// The clocks start again with the agent: time that nobody watched proves nothing either way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Health {
    pub verdict: Option<HealthVerdict>,
    #[serde(skip)]
    pub trial: Option<Trial>,
}

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub deployment: DeploymentId,
    pub rules: ResolvedUpdate,
    pub since: Option<Time>,
    pub good_since: Option<Time>,
}

impl Health {
    pub fn assign(&mut self, alloc: &Allocation, group: &TaskGroup) {
        let deployment = &alloc.deployment_id;
        self.verdict.take_if(|verdict| verdict.deployment != *deployment);
        self.trial.take_if(|trial| trial.deployment != *deployment);
        let mut rules = group.update.clone().unwrap_or_default().resolve();
        let migrate = group.migrate().filter(|_| alloc.is_migration && deployment.is_empty());
        if let Some(migrate) = migrate {
            rules.health_check = migrate.health_check;
            rules.min_healthy_time = migrate.min_healthy_time;
            rules.healthy_deadline = migrate.healthy_deadline;
        }
        let is_ours = (!deployment.is_empty() || migrate.is_some())
            && rules.health_check != HealthSource::Manual;
        if is_ours && self.verdict.is_none() && self.trial.is_none() {
            let deployment = deployment.clone();
            self.trial = Some(Trial { deployment, rules, since: None, good_since: None });
        }
    }

    pub fn wake_at(&self) -> Option<Time> {
        let Trial { rules, since, good_since, .. } = self.trial.as_ref()?;
        let healthy_at = good_since.map(|good| good + rules.min_healthy_time);
        healthy_at.into_iter().chain(since.map(|since| since + rules.healthy_deadline)).min()
    }
}
