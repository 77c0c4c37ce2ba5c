//! The state of one allocation, and the questions that the node asks about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checks::{Check, Checks};
use super::health::Health;
use super::task::{Phase, Role, TaskLife};
use crate::model::{AllocId, Allocation, HealthSource, Job, Nanos, TaskState, Time};

/// What is not serialised is rebuilt from the next `Assigned`, or must be seen anew to be believed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocLife {
    pub(super) id: AllocId,
    pub(super) tasks: BTreeMap<String, TaskLife>,
    pub(super) ending: Option<Ending>,
    pub(super) first_start: Option<Time>,
    pub(super) health: Health,
    #[serde(skip)]
    pub(super) standing: Standing,
    #[serde(skip)]
    pub(super) max_run_duration: Option<Nanos>,
    #[serde(skip)]
    pub(super) checks: Checks,
}

/// What the server last said of the allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Standing {
    #[default]
    Unheard,
    Blocked,
    Wanted,
    Unwanted,
    /// Forgotten or given up for lost: nothing more is started, not even a poststop task.
    Disowned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ending {
    pub cause: Cause,
    /// The end of the group's `shutdown_delay`, while it lasts.
    pub delayed_until: Option<Time>,
    pub poststop_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Cause {
    Stopped {
        why: String,
    },
    /// The tasks came to their end, well or badly.
    Tasks,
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
            checks: Checks::default(),
        }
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

    /// Returns a check that keeps the allocation from being healthy, if checks count towards that.
    pub(super) fn check_not_passing(&self) -> Option<&Check> {
        self.health
            .trial
            .as_ref()
            .filter(|trial| trial.rules.health_check == HealthSource::Checks)?;
        self.checks().iter().find(|check| check.holds_up_rollout(&self.tasks))
    }

    pub fn task(&self, name: &str) -> Option<&TaskState> {
        self.tasks.get(name).map(|task| &task.state)
    }

    /// The tasks that run, and that nothing has begun to stop.
    pub fn serving(&self) -> impl Iterator<Item = &str> {
        let serves = |task: &TaskLife| {
            task.phase == Phase::Running
                && (self.ending.is_none() || task.rules.role == Role::Poststop)
        };
        self.tasks.iter().filter(move |(_, task)| serves(task)).map(|(name, _)| name.as_str())
    }

    pub fn group_is_serving(&self) -> bool {
        self.first_start.is_some() && self.ending.is_none()
    }
}
