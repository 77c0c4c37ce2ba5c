//! The results of an allocation's service checks.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;

use super::{Client, ClientResult};
use crate::model::{Allocation, Service, ServiceHealth, TaskGroup};

/// The allocation's node answers, and it may be gone without the servers knowing yet.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct CheckState {
    pub check: String,
    pub service: String,
    /// The status of the HTTP reply, or zero.
    pub status_code: u16,
    pub output: String,
    status: String,
    mode: String,
}

impl CheckState {
    /// Leaves out the output, which the task may have written.
    pub fn describe(&self) -> String {
        let result = match (self.status_code, &*self.status) {
            (0, "pending") => "has not passed yet".to_owned(),
            (0, _) => "fails".to_owned(),
            (code, _) => format!("fails with HTTP {code}"),
        };
        match self.check.is_empty() || self.check.starts_with("service: ") {
            true => format!("a check of service {} {result}", self.service),
            false => format!("check {} of service {} {result}", self.check, self.service),
        }
    }
}

fn has_checks(service: &&Service) -> bool {
    service.checks.iter().any(|check| check.on_update != "ignore")
}

impl Client {
    /// Whether a check of the group can fail with no change to the cluster's state.
    pub fn must_poll_checks_of(&self, group: &TaskGroup) -> bool {
        self.is_nomad()
            && group.all_services().filter(has_checks).any(|it| it.provider() == "nomad")
    }

    /// Nomad leaves the checks of a Consul service to Consul, and does not learn their results.
    pub fn cannot_see_checks_of(&self, group: &TaskGroup) -> bool {
        self.is_nomad()
            && group.all_services().filter(has_checks).any(|it| it.provider() != "nomad")
    }

    /// The checks that count towards health, and are not passing. One with `on_update = "ignore"` does
    /// not count: it is meant to fail on a standby.
    pub async fn failing_checks(
        &self,
        alloc: &Allocation,
        group: &TaskGroup,
    ) -> ClientResult<Vec<CheckState>> {
        let critical = alloc.services.iter().find(|it| it.health == ServiceHealth::Critical);
        if critical.is_none() && !self.must_poll_checks_of(group) {
            return Ok(Vec::new());
        }
        match (self.checks_not_passing(alloc).await, critical) {
            (Ok(checks), _) => Ok(checks.into_iter().filter(|it| it.mode != "readiness").collect()),
            (Err(_), Some(it)) => {
                Ok(vec![CheckState { service: it.name.clone(), ..CheckState::default() }])
            }
            (Err(error), None) => Err(error),
        }
    }

    /// Describes the first of the allocation's checks that is not passing.
    pub async fn failing_check(&self, alloc: &Allocation) -> ClientResult<Option<String>> {
        Ok(self.checks_not_passing(alloc).await?.first().map(|it| {
            format!("check {}: {}", it.check, it.output.lines().next().unwrap_or(&it.status))
        }))
    }

    async fn checks_not_passing(&self, alloc: &Allocation) -> ClientResult<Vec<CheckState>> {
        let request = self.request(
            Method::GET,
            &format!("client/allocation/{}/checks", alloc.id),
            &alloc.namespace,
        );
        let checks: Option<BTreeMap<String, CheckState>> =
            self.call_within(TIMEOUT, request).await?;
        Ok(checks
            .unwrap_or_default()
            .into_values()
            .filter(|check| check.status != "success")
            .collect())
    }
}
