//! Which task starts or stops when: hooks, sidecars, the leader, and what ends an allocation.

use super::alloc::{AllocLife, Cause, Ending, Standing};
use super::effect::Effect;
use super::task::{AfterStop, Phase, Role, TaskLife};
use crate::model::{Nanos, TaskEventKind as Kind, Time};

/// How long a poststop task may hold up an allocation that was told to stop, unless its
/// `kill_timeout` is longer.
const POSTSTOP_LIMIT: Nanos = Nanos::from_mins(10);

impl AllocLife {
    pub(super) fn stop(&mut self, why: &str, delay: Nanos, now: Time) {
        if self.ending.is_some() {
            return;
        }
        let mut delayed_until = None;
        if delay > Nanos::ZERO {
            for task in self.tasks.values_mut().filter(|task| task.phase == Phase::Running) {
                let message = format!("Waiting {delay}, the group's shutdown_delay");
                task.note(Kind::ShutdownDelay, now, message);
                delayed_until = Some(now + delay);
            }
        }
        let cause = Cause::Stopped { why: why.to_owned() };
        self.ending = Some(Ending { cause, delayed_until, poststop_since: None });
    }

    pub(super) fn advance(&mut self, now: Time, effects: &mut Vec<Effect>) {
        if self.ending.is_none() && self.tasks_are_over(now) {
            let cause = Cause::Tasks;
            self.ending = Some(Ending { cause, delayed_until: None, poststop_since: None });
        }
        self.wind_down(now);
        self.tasks.iter_mut().for_each(|(name, task)| task.tick(name, now, effects));
        for role in [Role::Prestart, Role::Main, Role::Poststart, Role::Poststop] {
            if self.is_turn_of(role) {
                for (name, task) in &mut self.tasks {
                    if task.rules.role == role && task.phase == Phase::Waiting {
                        task.start(name, effects);
                    }
                }
            }
        }
    }

    pub(super) fn order_wake_at(&self) -> Option<Time> {
        let Some(ending) = &self.ending else {
            return self.overrun_at();
        };
        let live = self.with_role(Role::Poststop).filter(|task| is_active(task));
        live.filter_map(|task| self.poststop_deadline(task)).chain(ending.delayed_until).min()
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &TaskLife> {
        self.tasks.values().filter(move |task| task.rules.role == role)
    }

    /// The task that those of `role` wait for.
    pub(super) fn holdup_of(&self, role: Role) -> Option<&str> {
        let holds_up = |task: &TaskLife| match (role, task.rules.role) {
            (Role::Main, Role::Prestart) if task.rules.sidecar => !task.is_running(),
            (Role::Main, Role::Prestart) => !task.has_succeeded(),
            (Role::Poststart, Role::Main) => !task.is_running() && !task.has_succeeded(),
            (Role::Poststop, other) => other != Role::Poststop && !task.is_dead(),
            _ => false,
        };
        self.tasks.iter().find(|(_, task)| holds_up(task)).map(|(name, _)| name.as_str())
    }

    fn is_turn_of(&self, role: Role) -> bool {
        let in_season = match role {
            Role::Poststop => self.ending.is_some(),
            _ => self.ending.is_none() && self.standing == Standing::Wanted,
        };
        in_season && self.holdup_of(role).is_none()
    }

    fn overrun_at(&self) -> Option<Time> {
        Some(self.first_start? + self.max_run_duration?)
    }

    /// If so, tells the tasks that are left why they will be stopped.
    fn tasks_are_over(&mut self, now: Time) -> bool {
        let named = |pick: fn(&TaskLife) -> bool| {
            self.tasks.iter().find(|(_, task)| pick(task)).map(|(name, _)| name)
        };
        let has_work = |task: &TaskLife| {
            !task.is_dead() && !task.rules.sidecar && task.rules.role != Role::Poststop
        };
        let (kind, message) = if let Some(name) = named(|task| task.state.failed) {
            (Kind::SiblingFailed, format!("Task {name} failed"))
        } else if let Some(name) = named(|task| task.rules.leader && task.is_dead()) {
            (Kind::LeaderDead, format!("The leader, {name}, has ended"))
        } else if !self.tasks.values().any(has_work) {
            (Kind::MainDead, "The main tasks have ended".to_owned())
        } else if let Some(limit) = self.max_run_duration
            && self.overrun_at().is_some_and(|end| end <= now)
        {
            for task in self.tasks.values_mut().filter(|task| has_work(task)) {
                task.fail(Kind::Killing, now, format!("Ran longer than max_run_duration, {limit}"));
            }
            return true;
        } else {
            return false;
        };
        for task in self.tasks.values_mut() {
            if !task.is_dead() && !task.state.failed && task.rules.role != Role::Poststop {
                task.note(kind.clone(), now, &message);
            }
        }
        true
    }

    fn poststop_deadline(&self, task: &TaskLife) -> Option<Time> {
        Some(self.ending.as_ref()?.poststop_since? + POSTSTOP_LIMIT.max(task.rules.kill_timeout))
    }

    /// The leader stops first, then the other tasks, then the sidecars that served them.
    fn wind_down(&mut self, now: Time) {
        let Some(ending) = &mut self.ending else { return };
        let is_hook_after = |task: &TaskLife| task.rules.role == Role::Poststop;
        let rank = |task: &TaskLife| (!task.rules.leader, task.rules.sidecar);
        ending.delayed_until.take_if(|until| *until <= now);

        for task in self.tasks.values_mut() {
            if !is_hook_after(task) && task.phase != Phase::Running {
                task.end(now);
            }
        }
        let left = self.tasks.values().filter(|task| !is_hook_after(task) && !task.is_dead());
        let first = left.map(rank).min();
        for task in self.tasks.values_mut() {
            if !is_hook_after(task) && Some(rank(task)) == first && ending.delayed_until.is_none() {
                task.end(now);
            }
        }
        if first.is_none() {
            ending.delayed_until = None;
            if self.standing == Standing::Unwanted {
                ending.poststop_since.get_or_insert(now);
            }
        }

        let nothing_ran = first.is_none() && self.first_start.is_none();
        let called_off = self.standing == Standing::Disowned || nothing_ran;
        let is_late = |task| self.poststop_deadline(task).is_some_and(|deadline| deadline <= now);
        let late: Vec<_> = self.tasks.values().map(is_late).collect();
        for (task, late) in self.tasks.values_mut().zip(late) {
            if is_hook_after(task) && is_active(task) && (called_off || late) {
                if late {
                    task.fail(Kind::Killing, now, "Held up a stopped allocation for too long");
                }
                task.end(now);
            }
        }
    }
}

fn is_active(task: &TaskLife) -> bool {
    !matches!(task.phase, Phase::Stopping(_, AfterStop::End) | Phase::Dead)
}
