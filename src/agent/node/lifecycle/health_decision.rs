//! Decides whether an allocation is healthy, and records the reason when it is not.

use super::alloc::{AllocStateMachine, AssignmentStatus};
use super::health::Health;
use super::task::{TaskRole, TaskStateMachine};
use super::time::Now;
use crate::api::HealthReport;
use crate::model::{MissedDeadline, TaskEvent, TaskEventKind};

impl AllocStateMachine {
    pub(super) fn evaluate_health(&mut self, now: Now) {
        let failed = self.tasks.values().any(|task| task.state.failed);
        let is_healthy_now = self.task_not_up().is_none() && self.check_not_passing().is_none();
        let is_fetching = self.is_fetching() && self.ending.is_none();
        let Some(tracker) = &mut self.health.tracker else { return };
        if matches!(self.assignment, AssignmentStatus::Blocked | AssignmentStatus::Prefetching) {
            return;
        }
        if self.assignment != AssignmentStatus::Wanted {
            self.health.tracker = None;
            return;
        }
        let since = tracker.since.get_or_insert(now.monotonic);
        if let Some(paused) = tracker.paused_since {
            *since = *since + (now.monotonic - paused);
        }
        tracker.paused_since = is_fetching.then_some(now.monotonic);
        let deadline = *since + tracker.rules.healthy_deadline;
        tracker.healthy_since =
            tracker.healthy_since.or(Some(now.monotonic)).filter(|_| is_healthy_now);
        let healthy = match tracker.healthy_since {
            _ if self.ending.is_some() => false,
            Some(good) if good + tracker.rules.min_healthy_time <= now.monotonic => true,
            _ if deadline <= now.monotonic => false,
            _ => return,
        };
        let (deployment, limit) = (tracker.deployment.clone(), tracker.rules.healthy_deadline);
        if !healthy {
            self.note_unhealthy(&format!("Not healthy within {limit}"), failed, now);
        }
        self.health = Health {
            result: Some(HealthReport { deployment, healthy, at: now.wall }),
            tracker: None,
        };
    }

    /// Records the reason as an event of the task that it concerns. `late` begins the message if
    /// the deadline has passed.
    fn note_unhealthy(&mut self, late: &str, failed: bool, now: Now) {
        let first_main = self.tasks.iter().find(|(_, task)| task.rules.role == TaskRole::Main);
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
        let missed_deadline =
            (!failed && self.ending.is_none()).then_some(MissedDeadline::Explained);
        if let Some(task) = self.tasks.get_mut(&name) {
            // If a task failed, its own failure is the better cause to show, so this event is not
            // marked as the cause.
            let event = TaskEvent::new(TaskEventKind::Unhealthy, now.wall, message);
            task.record(TaskEvent { fails_task: !failed, missed_deadline, ..event });
        }
    }

    /// Returns a task that keeps the allocation from being healthy.
    pub(super) fn task_not_up(&self) -> Option<&str> {
        let is_up = |task: &TaskStateMachine| match task.rules.role {
            TaskRole::Poststop => true,
            _ if task.rules.is_long_running() => task.is_running(),
            TaskRole::Poststart => task.is_running() || task.has_succeeded(),
            _ => task.has_succeeded(),
        };
        self.tasks.iter().find(|(_, task)| !is_up(task)).map(|(name, _)| name.as_str())
    }
}
