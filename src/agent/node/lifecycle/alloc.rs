//! The state of one allocation, and the questions that the node asks about it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::checks::{Check, Checks};
use super::health::Health;
use super::inputs::InputTracker;
use super::task::{RunPhase, TaskRole, TaskStateMachine};
use super::time::{MonotonicTime, Now};
use crate::model::{AllocId, Allocation, HealthSource, Job, Nanos, TaskState};

/// The state of one allocation. Fields that are not stored are either rebuilt from the next
/// `Event::Assigned`, or hold observations that a new agent must make again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllocStateMachine {
    pub(super) id: AllocId,
    pub(super) tasks: BTreeMap<String, TaskStateMachine>,
    pub(super) ending: Option<Ending>,
    /// When the first task was due to start.
    #[serde(default)]
    pub(super) first_attempt: Option<MonotonicTime>,
    pub(super) first_start: Option<MonotonicTime>,
    pub(super) health: Health,
    #[serde(default, skip_serializing_if = "InputTracker::is_unused")]
    pub(super) inputs: InputTracker,
    #[serde(skip)]
    pub(super) assignment: AssignmentStatus,
    #[serde(skip)]
    pub(super) max_run_duration: Option<Nanos>,
    #[serde(skip)]
    pub(super) is_canary: bool,
    #[serde(skip)]
    pub(super) checks: Checks,
}

/// What the server last said about the allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum AssignmentStatus {
    /// The server has not been heard from since the agent started.
    #[default]
    Unknown,
    /// The allocation may only fetch its images and artifacts.
    Prefetching,
    /// The allocation must wait for an earlier one to end.
    Blocked,
    Wanted,
    /// The server wants the allocation stopped.
    Unwanted,
    /// The server has forgotten the allocation, or counts it as lost or ended. Nothing more is
    /// started, not even a poststop task.
    Abandoned,
}

/// The state of an allocation that has begun to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ending {
    pub cause: EndCause,
    /// The end of the group's `shutdown_delay`, while it lasts.
    pub delayed_until: Option<MonotonicTime>,
    /// When the poststop tasks of a stopped allocation got their turn.
    pub poststop_since: Option<MonotonicTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum EndCause {
    /// The server stopped the allocation, or no longer lists it.
    Stopped { why: String },
    /// The tasks ended by themselves, whether they succeeded or failed.
    Tasks,
    /// The node has lost its records of the allocation.
    Lost,
}

impl AllocStateMachine {
    /// Nothing starts before the first `Event::Assigned`.
    pub fn new(alloc: &Allocation, job: &Job, now: Now) -> Self {
        let tasks = job.group(&alloc.task_group).into_iter().flat_map(|group| &group.tasks);
        Self {
            tasks: tasks.map(|task| (task.name.clone(), TaskStateMachine::new(now))).collect(),
            ..Self::without_tasks(alloc.id.clone())
        }
    }

    /// The state of an allocation of which only the id is known.
    pub fn without_tasks(id: AllocId) -> Self {
        Self {
            id,
            tasks: BTreeMap::new(),
            ending: None,
            first_attempt: None,
            first_start: None,
            health: Health::default(),
            inputs: InputTracker::default(),
            assignment: AssignmentStatus::Unknown,
            max_run_duration: None,
            is_canary: false,
            checks: Checks::default(),
        }
    }

    /// Whether every task is dead and none will start again.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some() && self.tasks.values().all(TaskStateMachine::is_dead)
    }

    /// Returns every check of the allocation. The caller runs those that have a `probe`, and sends
    /// each result back as `Event::Checked`.
    pub fn checks(&self) -> &[Check] {
        self.checks.all()
    }

    /// Returns a check that keeps the allocation from being healthy, if checks count towards that.
    pub(super) fn check_not_passing(&self) -> Option<&Check> {
        self.health
            .tracker
            .as_ref()
            .filter(|tracker| tracker.rules.health_check == HealthSource::Checks)?;
        self.checks().iter().find(|check| check.blocks_rollout(&self.tasks))
    }

    pub fn task(&self, name: &str) -> Option<&TaskState> {
        self.tasks.get(name).map(|task| &task.state)
    }

    /// Whether the task's newest run has been asked for, and its end has not been seen.
    pub fn has_open_run(&self, name: &str) -> bool {
        self.tasks.get(name).is_some_and(TaskStateMachine::has_open_run)
    }

    /// Returns the tasks that are running and have not begun to stop.
    pub fn serving(&self) -> impl Iterator<Item = &str> {
        let serves = |task: &TaskStateMachine| {
            task.phase == RunPhase::Running
                && (self.ending.is_none() || task.rules.role == TaskRole::Poststop)
        };
        self.tasks.iter().filter(move |(_, task)| serves(task)).map(|(name, _)| name.as_str())
    }

    /// Whether a main task has run, and is on its way to another run.
    pub fn is_restarting(&self) -> bool {
        let mut main = self.tasks.values().filter(|task| task.rules.role == TaskRole::Main);
        main.any(|task| {
            task.state.started_at.is_some() && task.phase != RunPhase::Running && !task.is_dead()
        })
    }

    /// This time does not count towards `healthy_deadline`, as a fetch has a time limit of its own.
    pub(super) fn is_fetching(&self) -> bool {
        self.assignment == AssignmentStatus::Prefetching
            || self.tasks.values().any(|task| task.is_fetching)
    }

    pub fn group_is_serving(&self) -> bool {
        self.first_start.is_some() && self.ending.is_none()
    }
}
