//! Applies one event to an allocation, and says when the next timer is due.

use super::alloc::{AllocStateMachine, AssignmentStatus};
use super::effect::Effect;
use super::event::Event;
use super::task::{TaskRole, TaskRules, TaskStateMachine};
use super::task_input::TaskUpdate;
use super::time::{MonotonicTime, Now};
use crate::model::{Allocation, Job, Nanos};

impl AllocStateMachine {
    /// Applies an event, and returns the effects to perform.
    pub fn step(&mut self, event: Event, now: Now) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.has_ended() {
            return effects;
        }
        match event {
            Event::Assigned { alloc, job, blocked } => self.assign(alloc, job, blocked, now),
            Event::Dropped => {
                self.assignment = AssignmentStatus::Abandoned;
                self.stop("the server no longer lists this allocation", Nanos::ZERO, now);
            }
            Event::Restored => {
                self.tasks.iter_mut().for_each(|(name, task)| task.restore(name, &mut effects));
            }
            Event::Task { task, update } => self.apply_update(task, update, now),
            Event::Checked { probe, result } => {
                let may_restart = self.ending.is_none();
                self.checks.apply_result(probe, result, &mut self.tasks, may_restart, now);
            }
            Event::Requested { task, run, request } => {
                if let Some(task) = self.tasks.get_mut(task) {
                    task.apply_request(run, &request, now);
                }
            }
            Event::StartNow => self.tasks.values_mut().for_each(|task| task.start_now(now)),
            Event::Tick => {}
        }
        if self.assignment != AssignmentStatus::Unknown {
            self.advance(now, &mut effects);
            self.checks.sync_probes(&self.tasks, now);
            self.evaluate_health(now);
            self.evaluate_inputs(now);
        }
        effects
    }

    /// Returns the time at which to send `Event::Tick`.
    pub fn wake_at(&self) -> Option<MonotonicTime> {
        if self.has_ended() || self.assignment == AssignmentStatus::Unknown {
            return None;
        }
        let tasks = self.tasks.values().filter_map(TaskStateMachine::wake_at);
        tasks
            .chain(self.order_wake_at())
            .chain(self.health.wake_at())
            .chain(self.inputs.wake_at())
            .min()
    }

    fn assign(&mut self, alloc: &Allocation, job: &Job, blocked: bool, now: Now) {
        let mut shutdown_delay = Nanos::ZERO;
        if let Some(group) = job.group(&alloc.task_group) {
            for spec in &group.tasks {
                if let Some(task) = self.tasks.get_mut(&spec.name) {
                    task.rules = TaskRules::of(spec, job.kind()).within(group, spec);
                    task.compare_with_server(alloc.task_states.get(&spec.name));
                }
            }
            shutdown_delay = group.shutdown_delay();
            self.max_run_duration = group.max_run_duration.filter(|limit| *limit > Nanos::ZERO);
            self.checks.define(group);
            self.health.assign(alloc, group);
            self.inputs.assign(alloc, job, group);
        }
        self.is_canary = alloc.awaits_promotion();
        self.assignment = match () {
            () if self.assignment == AssignmentStatus::Abandoned || alloc.has_ended() => {
                AssignmentStatus::Abandoned
            }
            () if !alloc.is_wanted() => AssignmentStatus::Unwanted,
            () if alloc.is_prefetching && self.first_start.is_none() => {
                AssignmentStatus::Prefetching
            }
            () if blocked && self.first_start.is_none() => AssignmentStatus::Blocked,
            () => AssignmentStatus::Wanted,
        };
        if matches!(self.assignment, AssignmentStatus::Abandoned | AssignmentStatus::Unwanted) {
            self.stop(&alloc.desired_description, shutdown_delay, now);
        }
    }

    fn apply_update(&mut self, name: &str, update: TaskUpdate, now: Now) {
        if let TaskUpdate::Started(_) = update {
            self.first_start.get_or_insert(now.monotonic);
        }
        let ending = self.ending.is_some();
        if let Some(task) = self.tasks.get_mut(name) {
            let may_run_again = !ending || task.rules.role == TaskRole::Poststop;
            task.apply_update(update, may_run_again, now);
        }
    }
}
