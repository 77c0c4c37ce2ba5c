//! Decides whether an allocation is healthy, and records the reason when it is not.

use super::alloc::{AllocLife, Standing};
use super::health::Health;
use super::task::{Role, TaskLife};
use crate::api::HealthVerdict;
use crate::model::{TaskEvent, TaskEventKind, Time};

impl AllocLife {
    pub(super) fn judge_health(&mut self, now: Time) {
        let failed = self.tasks.values().any(|task| task.state.failed);
        let is_good = self.task_not_up().is_none() && self.check_not_passing().is_none();
        let Some(trial) = &mut self.health.trial else { return };
        if self.standing == Standing::Blocked {
            return;
        }
        if self.standing != Standing::Wanted {
            self.health.trial = None;
            return;
        }
        let deadline = *trial.since.get_or_insert(now) + trial.rules.healthy_deadline;
        trial.good_since = trial.good_since.or(Some(now)).filter(|_| is_good);
        let healthy = match trial.good_since {
            _ if self.ending.is_some() => false,
            Some(good) if good + trial.rules.min_healthy_time <= now => true,
            _ if deadline <= now => false,
            _ => return,
        };
        let (deployment, limit) = (trial.deployment.clone(), trial.rules.healthy_deadline);
        if !healthy {
            self.note_unhealthy(&format!("Not healthy within {limit}"), failed, now);
        }
        self.health =
            Health { verdict: Some(HealthVerdict { deployment, healthy, at: now }), trial: None };
    }

    fn note_unhealthy(&mut self, late: &str, failed: bool, now: Time) {
        let first_main = self.tasks.iter().find(|(_, task)| task.rules.role == Role::Main);
        let first_main = first_main.map_or("", |(name, _)| name.as_str());
        let (name, message) = if failed {
            let (name, _) = self.tasks.iter().find(|(_, task)| task.state.failed).unzip();
            (name.map_or(first_main, String::as_str), "Unhealthy, as the task failed".to_owned())
        } else if self.ending.is_some() {
            (first_main, "Unhealthy, as the tasks ended".to_owned())
        } else if let Some(name) = self.task_not_up() {
            (name, format!("{late}: {}", self.describe_wait().unwrap_or_default()))
        } else if let Some(check) = self.check_not_passing() {
            let name =
                if check.spec.task_name.is_empty() { first_main } else { &check.spec.task_name };
            (name, format!("{late}: {}", check.describe_with_output()))
        } else {
            (first_main, format!("{late}: it did not stay up for min_healthy_time"))
        };
        let name = name.to_owned();
        if let Some(task) = self.tasks.get_mut(&name) {
            // Of a failed task, the failure itself is the better cause to show.
            let event = TaskEvent::new(TaskEventKind::Unhealthy, now, message);
            task.record(TaskEvent { fails_task: !failed, ..event });
        }
    }

    fn task_not_up(&self) -> Option<&str> {
        let is_up = |task: &TaskLife| match task.rules.role {
            Role::Poststop => true,
            _ if task.rules.stays() => task.is_running(),
            Role::Poststart => task.is_running() || task.has_succeeded(),
            _ => task.has_succeeded(),
        };
        self.tasks.iter().find(|(_, task)| !is_up(task)).map(|(name, _)| name.as_str())
    }
}
