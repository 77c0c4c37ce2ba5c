//! Service checks: which are to be run, what their results add up to, and `check_restart`.

use std::collections::BTreeMap;

use super::task::{AfterStop, Phase, Role, TaskLife};
use crate::model::{Nanos, ServiceCheck, TaskEvent, TaskEventKind, TaskGroup, Time};

/// One spell of running a check. A result from an earlier spell is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeId(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Passing,
    Warning,
    Failing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckResult {
    pub status: CheckStatus,
    /// A few words that stay the same while the cause does: "HTTP 503".
    pub answer: String,
    /// The start of the reply's body.
    pub output: String,
    pub http_status: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub spec: ServiceCheck,
    pub service: String,
    /// The service's `address`, if it sets one.
    pub address: String,
    /// `Some` while the check is to be run.
    pub probe: Option<ProbeId>,
    /// What the results so far add up to under the check's thresholds.
    pub status: Option<CheckStatus>,
    pub latest: Option<(Time, CheckResult)>,
    /// How many results in a row have been like the latest.
    streak: i64,
    probed_since: Time,
    failing_since: Option<Time>,
}

impl Check {
    /// The check is about one task, or else about the group.
    fn concerns(&self, name: &str, task: &TaskLife) -> bool {
        if self.spec.task_name.is_empty() {
            task.rules.stays()
        } else {
            self.spec.task_name == name
        }
    }

    pub(super) fn holds_up_rollout(&self, tasks: &BTreeMap<String, TaskLife>) -> bool {
        let lasts =
            tasks.iter().any(|(name, task)| self.concerns(name, task) && task.rules.stays());
        let accepted = matches!(
            (self.spec.on_update.as_str(), self.status),
            ("ignore", _)
                | (_, Some(CheckStatus::Passing))
                | ("ignore_warnings", Some(CheckStatus::Warning))
        );
        lasts && !accepted
    }

    /// "check `alive` of service `web`: HTTP 503"
    pub(super) fn describe(&self) -> String {
        let answer = self.latest.as_ref().map_or("no answer yet", |(_, result)| &result.answer);
        if self.spec.name.starts_with("service: ") {
            format!("the {} check of service {}: {answer}", self.spec.check_type, self.service)
        } else {
            format!("check {} of service {}: {answer}", self.spec.name, self.service)
        }
    }

    pub(super) fn describe_with_output(&self) -> String {
        let output =
            self.latest.as_ref().and_then(|(_, result)| result.output.trim().lines().next());
        match output {
            Some(line) => {
                format!("{} ({})", self.describe(), line.chars().take(120).collect::<String>())
            }
            None => self.describe(),
        }
    }

    fn take(&mut self, result: CheckResult, now: Time) {
        let passed = result.status == CheckStatus::Passing;
        let passed_before = self.latest.as_ref().map(|(_, it)| it.status == CheckStatus::Passing);
        self.streak = if passed_before == Some(passed) { self.streak + 1 } else { 1 };
        let ServiceCheck { failures_before_critical, failures_before_warning, .. } = self.spec;
        let was_passing = self.status == Some(CheckStatus::Passing);
        self.status = match result.status {
            CheckStatus::Passing if self.streak < self.spec.success_before_passing => self.status,
            // The thresholds soften a fall from passing; they never make up a success.
            CheckStatus::Failing if self.streak < failures_before_critical => {
                let warns = (1..=self.streak).contains(&failures_before_warning);
                if warns && was_passing { Some(CheckStatus::Warning) } else { self.status }
            }
            status => Some(status),
        };
        self.latest = Some((now, result));
    }

    /// A check that has never passed is run more often than its interval, so `limit` failures are
    /// measured as the time that they would take.
    fn calls_for_restart(&mut self, started: Time, now: Time) -> bool {
        let Some(restart) = self.spec.check_restart.as_ref().filter(|it| it.limit > 0) else {
            return false;
        };
        let failing = match self.status {
            Some(CheckStatus::Failing) => true,
            Some(CheckStatus::Warning) => !restart.ignore_warnings,
            _ => false,
        };
        if !failing || now < started.max(self.probed_since) + restart.grace() {
            self.failing_since = None;
            return false;
        }
        let patience = Nanos(self.spec.interval.0.saturating_mul(restart.limit - 1));
        now >= *self.failing_since.get_or_insert(now) + patience
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Checks {
    checks: Vec<Check>,
    probes_begun: u64,
}

impl Checks {
    pub fn all(&self) -> &[Check] {
        &self.checks
    }

    /// A check that an update in place leaves as it was keeps its results.
    pub fn define(&mut self, group: &TaskGroup) {
        let mut old = std::mem::take(&mut self.checks);
        for service in group.all_services() {
            for spec in &service.checks {
                let same = |check: &Check| {
                    (&check.spec, &check.service, &check.address)
                        == (spec, &service.name, &service.address)
                };
                self.checks.push(match old.iter().position(same) {
                    Some(index) => old.swap_remove(index),
                    None => Check {
                        spec: spec.clone(),
                        service: service.name.clone(),
                        address: service.address.clone(),
                        probe: None,
                        status: None,
                        latest: None,
                        streak: 0,
                        probed_since: Time::default(),
                        failing_since: None,
                    },
                });
            }
        }
    }

    /// A check runs while its task does, and a group's check while any main task does.
    pub fn follow(&mut self, tasks: &BTreeMap<String, TaskLife>, now: Time) {
        for check in &mut self.checks {
            let is_due = tasks.iter().any(|(name, task)| {
                let counts = !check.spec.task_name.is_empty() || task.rules.role == Role::Main;
                counts && check.concerns(name, task) && task.is_running()
            });
            if is_due != check.probe.is_some() {
                self.probes_begun += 1;
                check.probe = is_due.then_some(ProbeId(self.probes_begun));
                (check.status, check.latest, check.failing_since) = (None, None, None);
                check.probed_since = now;
            }
        }
    }

    /// Records a result, and restarts the check's tasks if its `check_restart` block calls for that.
    pub fn apply_result(
        &mut self,
        probe: ProbeId,
        result: CheckResult,
        tasks: &mut BTreeMap<String, TaskLife>,
        may_restart: bool,
        now: Time,
    ) {
        let Some(check) = self.checks.iter_mut().find(|it| it.probe == Some(probe)) else {
            return;
        };
        check.take(result, now);
        let concerned = tasks.iter().filter(|(name, task)| check.concerns(name, task));
        let started = concerned.filter_map(|(_, task)| task.state.started_at).max();
        if !may_restart || !check.calls_for_restart(started.unwrap_or(now), now) {
            return;
        }
        check.failing_since = None;
        let message = format!("Restarting because of {}", check.describe_with_output());
        for (name, task) in tasks {
            if check.concerns(name, task) && task.phase == Phase::Running {
                let event = TaskEvent::new(TaskEventKind::RestartSignaled, now, &message);
                task.record(TaskEvent { fails_task: true, ..event });
                task.begin_stop(AfterStop::Retry, now);
            }
        }
    }
}
