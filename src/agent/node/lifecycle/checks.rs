//! Service checks: which ones should run, the status that their results add up to, and
//! `check_restart`.

use std::collections::BTreeMap;

use super::task::{AfterStop, RunPhase, TaskRole, TaskStateMachine};
use super::time::{MonotonicTime, Now};
use crate::model::{Nanos, ServiceCheck, TaskEvent, TaskEventKind, TaskGroup, Time};

/// Identifies one period during which a check runs. A result from an earlier period is ignored.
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
    /// A few words that stay the same for as long as the cause does, such as "HTTP 503".
    pub summary: String,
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
    /// This is set while the check should be run.
    pub probe: Option<ProbeId>,
    /// The status that the results so far add up to, given the check's thresholds.
    pub status: Option<CheckStatus>,
    pub latest: Option<(Time, CheckResult)>,
    /// How many results in a row have passed, or have not passed, like the latest.
    streak: i64,
    probed_since: MonotonicTime,
    failing_since: Option<MonotonicTime>,
}

impl Check {
    /// Whether the check applies to this task. A group's check applies to all long-running tasks.
    fn applies_to(&self, name: &str, task: &TaskStateMachine) -> bool {
        if self.spec.task_name.is_empty() {
            task.rules.is_long_running()
        } else {
            self.spec.task_name == name
        }
    }

    pub(super) fn blocks_rollout(&self, tasks: &BTreeMap<String, TaskStateMachine>) -> bool {
        let is_long_running = tasks
            .iter()
            .any(|(name, task)| self.applies_to(name, task) && task.rules.is_long_running());
        let accepted = matches!(
            (self.spec.on_update.as_str(), self.status),
            ("ignore", _)
                | (_, Some(CheckStatus::Passing))
                | ("ignore_warnings", Some(CheckStatus::Warning))
        );
        is_long_running && !accepted
    }

    /// Returns a text such as "check alive of service web: HTTP 503".
    pub(super) fn describe(&self) -> String {
        let summary = self.latest.as_ref().map_or("no answer yet", |(_, result)| &result.summary);
        if self.spec.name.starts_with("service: ") {
            format!("the {} check of service {}: {summary}", self.spec.check_type, self.service)
        } else {
            format!("check {} of service {}: {summary}", self.spec.name, self.service)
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

    fn record(&mut self, result: CheckResult, now: Now) {
        let passed = result.status == CheckStatus::Passing;
        let passed_before = self.latest.as_ref().map(|(_, it)| it.status == CheckStatus::Passing);
        self.streak = if passed_before == Some(passed) { self.streak + 1 } else { 1 };
        let ServiceCheck { failures_before_critical, failures_before_warning, .. } = self.spec;
        let was_passing = self.status == Some(CheckStatus::Passing);
        self.status = match result.status {
            CheckStatus::Passing if self.streak < self.spec.success_before_passing => self.status,
            // The thresholds only delay the failure of a passing check. They never turn a check
            // that has not passed into a passing one.
            CheckStatus::Failing if self.streak < failures_before_critical => {
                let warns = (1..=self.streak).contains(&failures_before_warning);
                if warns && was_passing { Some(CheckStatus::Warning) } else { self.status }
            }
            status => Some(status),
        };
        self.latest = Some((now.wall, result));
    }

    /// Whether `check_restart` calls for a restart. A check that has never passed runs more often
    /// than its interval, so `limit` is measured as the time that so many failures would take.
    fn needs_restart(&mut self, started: MonotonicTime, now: MonotonicTime) -> bool {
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
        let failing_limit = Nanos(self.spec.interval.0.saturating_mul(restart.limit - 1));
        now >= *self.failing_since.get_or_insert(now) + failing_limit
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Checks {
    checks: Vec<Check>,
    last_probe_id: u64,
}

impl Checks {
    pub fn all(&self) -> &[Check] {
        &self.checks
    }

    /// Sets the checks from the job. A check that an in-place update leaves unchanged keeps its
    /// results.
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
                        probed_since: MonotonicTime::default(),
                        failing_since: None,
                    },
                });
            }
        }
    }

    /// Starts and stops probes. A task's check runs while that task does, and a group's check runs
    /// while any main task does.
    pub fn sync_probes(&mut self, tasks: &BTreeMap<String, TaskStateMachine>, now: Now) {
        for check in &mut self.checks {
            let is_due = tasks.iter().any(|(name, task)| {
                let counts = !check.spec.task_name.is_empty() || task.rules.role == TaskRole::Main;
                counts && check.applies_to(name, task) && task.is_running()
            });
            if is_due != check.probe.is_some() {
                self.last_probe_id += 1;
                check.probe = is_due.then_some(ProbeId(self.last_probe_id));
                (check.status, check.latest, check.failing_since) = (None, None, None);
                check.probed_since = now.monotonic;
            }
        }
    }

    /// Records a result, and restarts the check's tasks if `check_restart` calls for that.
    pub fn apply_result(
        &mut self,
        probe: ProbeId,
        result: CheckResult,
        tasks: &mut BTreeMap<String, TaskStateMachine>,
        may_restart: bool,
        now: Now,
    ) {
        let Some(check) = self.checks.iter_mut().find(|it| it.probe == Some(probe)) else {
            return;
        };
        check.record(result, now);
        let affected = tasks.iter().filter(|(name, task)| check.applies_to(name, task));
        let started = affected.filter_map(|(_, task)| task.running_since).max();
        if !may_restart || !check.needs_restart(started.unwrap_or(now.monotonic), now.monotonic) {
            return;
        }
        check.failing_since = None;
        let message = format!("Restarting because of {}", check.describe_with_output());
        for (name, task) in tasks {
            if check.applies_to(name, task) && task.phase == RunPhase::Running {
                let event = TaskEvent::new(TaskEventKind::RestartSignaled, now.wall, &message);
                task.record(TaskEvent { fails_task: true, ..event });
                task.begin_stop(AfterStop::Retry, now);
            }
        }
    }
}
