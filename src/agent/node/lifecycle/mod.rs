//! The life of one allocation on its node, as a pure state machine: events and the time go in,
//! effects, the next wake-up and the report for the server come out.

mod checks;
mod health;
mod order;
mod report;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use checks::{Check, CheckResult, CheckStatus, ProbeId};
use health::Health;
use order::Ending;
use task::{Phase, TaskLife, TaskRules};

use crate::model::{AllocId, Allocation, Job, Nanos, TaskEventKind, TaskState, Time};

#[derive(Debug)]
pub enum Event<'a> {
    /// The server's newest word. `blocked`: one of `alloc.starts_after` has not ended yet.
    Assigned {
        alloc: &'a Allocation,
        job: &'a Job,
        blocked: bool,
    },
    /// The server no longer lists the allocation.
    Dropped,
    /// This state was read back after the agent restarted. Follow with `Assigned` or `Dropped`.
    Restored,
    Task {
        task: &'a str,
        news: TaskNews,
    },
    Checked {
        probe: ProbeId,
        result: CheckResult,
    },
    /// It is ignored once `run` is not the task's newest.
    Asked {
        task: &'a str,
        run: u32,
        request: Request,
    },
    /// The time that `wake_at` asked for has come.
    Tick,
}

/// What a user or a template wants of a task, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Note(TaskEventKind, String),
    /// The restart policy does not count it.
    Restart(String),
    Fail(String),
}

/// What becomes of a run. Each `Start` and `Adopt` ends in exactly one of the last three.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskNews {
    /// What the driver is busy with, such as "pulling redis:7".
    Waiting(String),
    /// The task runs, and has since this time.
    Started(Time),
    StartFailed(StartFailure),
    Exited(Exit),
    /// There is no such run: it was stopped before it began, or the machine restarted.
    Vanished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StartFailure {
    pub message: String,
    pub remedy: Remedy,
}

/// What might make a start succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Retry,
    /// Another placement, with other ports.
    Reschedule,
    /// Nothing but a change to the job.
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    /// The task is gone and its status with it, for this reason.
    Unknown(String),
}

/// Store the state before performing these, or a restart of the agent may repeat a start.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// `run` counts the task's starts.
    Start {
        task: String,
        run: u32,
    },
    /// Find a run that an earlier agent began.
    Adopt {
        task: String,
        run: u32,
    },
    /// Give up a start in progress, or else send the signal (`None`: the driver's default).
    Stop {
        task: String,
        signal: Option<String>,
    },
    Kill {
        task: String,
    },
}

/// What is not serialised is rebuilt from the next `Assigned`, or must be seen anew to be believed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocLife {
    id: AllocId,
    tasks: BTreeMap<String, TaskLife>,
    ending: Option<Ending>,
    first_start: Option<Time>,
    health: Health,
    #[serde(skip)]
    standing: Standing,
    #[serde(skip)]
    max_run_duration: Option<Nanos>,
    #[serde(skip)]
    checks: checks::Checks,
}

/// What the server last said of the allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Standing {
    #[default]
    Unheard,
    Blocked,
    Wanted,
    Unwanted,
    /// Forgotten or given up for lost: nothing more is started, not even a poststop task.
    Disowned,
}

impl AllocLife {
    /// Nothing starts before the first `Event::Assigned`.
    pub fn new(alloc: &Allocation, job: &Job, now: Time) -> Self {
        let tasks = job.group(&alloc.task_group).into_iter().flat_map(|group| &group.tasks);
        Self {
            id: alloc.id.clone(),
            tasks: tasks.map(|task| (task.name.clone(), TaskLife::new(now))).collect(),
            ending: None,

            first_start: None,
            health: Health::default(),
            standing: Standing::Unheard,
            max_run_duration: None,
            checks: checks::Checks::default(),
        }
    }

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
            Event::Checked { probe, result } => self.checked(probe, result, now),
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

    /// Every task is dead, and none will start again.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some() && self.tasks.values().all(TaskLife::is_dead)
    }

    /// Every check of the allocation. Those with a `probe` are to be run, each result coming back
    /// as `Event::Checked`.
    pub fn checks(&self) -> &[Check] {
        self.checks.all()
    }

    pub fn task(&self, name: &str) -> Option<&TaskState> {
        self.tasks.get(name).map(|task| &task.state)
    }

    /// The tasks that run, and that nothing has begun to stop.
    pub fn serving(&self) -> impl Iterator<Item = &str> {
        let serves = |task: &TaskLife| {
            task.phase == Phase::Running
                && (self.ending.is_none() || task.rules.role == task::Role::Poststop)
        };
        self.tasks.iter().filter(move |(_, task)| serves(task)).map(|(name, _)| name.as_str())
    }

    pub fn group_is_serving(&self) -> bool {
        self.first_start.is_some() && self.ending.is_none()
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
            let may_run_again = !ending || task.rules.role == task::Role::Poststop;
            task.hear(news, may_run_again, now);
        }
    }
}
