//! Applies one event to an allocation, and says when the next timer is due.

use super::alloc::{AllocLife, Standing};
use super::effect::Effect;
use super::event::Event;
use super::task::{Role, TaskLife, TaskRules};
use super::task_input::TaskNews;
use crate::model::{Allocation, Job, Nanos, Time};

impl AllocLife {
    pub fn step(&mut self, event: Event, now: Time) -> Vec<Effect> {
        let mut effects = Vec::new();
        if self.has_ended() {
            return effects;
        }
        match event {
            Event::Assigned { alloc, job, blocked } => self.assign(alloc, job, blocked, now),
            Event::Dropped => {
                self.standing = Standing::Disowned;
                self.stop("the server no longer lists this allocation", Nanos::ZERO, now);
            }
            Event::Restored => {
                self.tasks.iter_mut().for_each(|(name, task)| task.restore(name, &mut effects));
            }
            Event::Task { task, news } => self.hear(task, news, now),
            Event::Checked { probe, result } => {
                let may_restart = self.ending.is_none();
                self.checks.apply_result(probe, result, &mut self.tasks, may_restart, now);
            }
            Event::Asked { task, run, request } => {
                self.tasks.get_mut(task).into_iter().for_each(|it| it.grant(run, &request, now));
            }
            Event::Tick => {}
        }
        if self.standing != Standing::Unheard {
            self.advance(now, &mut effects);
            self.checks.follow(&self.tasks, now);
            self.judge_health(now);
        }
        effects
    }

    /// When to send `Event::Tick`.
    pub fn wake_at(&self) -> Option<Time> {
        if self.has_ended() || self.standing == Standing::Unheard {
            return None;
        }
        let tasks = self.tasks.values().filter_map(TaskLife::wake_at);
        tasks.chain(self.order_wake_at()).chain(self.health.wake_at()).min()
    }

    fn assign(&mut self, alloc: &Allocation, job: &Job, blocked: bool, now: Time) {
        let mut shutdown_delay = Nanos::ZERO;
        if let Some(group) = job.group(&alloc.task_group) {
            for spec in &group.tasks {
                if let Some(task) = self.tasks.get_mut(&spec.name) {
                    task.rules = TaskRules::of(spec, job.kind());
                }
            }
            shutdown_delay = group.shutdown_delay();
            self.max_run_duration = group.max_run_duration.filter(|limit| *limit > Nanos::ZERO);
            self.checks.define(group);
            self.health.assign(alloc, group);
        }
        self.standing = match () {
            () if self.standing == Standing::Disowned || alloc.has_ended() => Standing::Disowned,
            () if !alloc.is_wanted() => Standing::Unwanted,
            () if blocked && self.first_start.is_none() => Standing::Blocked,
            () => Standing::Wanted,
        };
        if matches!(self.standing, Standing::Disowned | Standing::Unwanted) {
            self.stop(&alloc.desired_description, shutdown_delay, now);
        }
    }

    fn hear(&mut self, name: &str, news: TaskNews, now: Time) {
        if let TaskNews::Started(at) = news {
            self.first_start.get_or_insert(at);
        }
        let ending = self.ending.is_some();
        if let Some(task) = self.tasks.get_mut(name) {
            let may_run_again = !ending || task.rules.role == Role::Poststop;
            task.hear(news, may_run_again, now);
        }
    }
}
