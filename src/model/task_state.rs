//! The state and events of one task, as its node reports them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Time, null_as_default, rfc3339};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskPhase {
    #[default]
    Pending,
    Running,
    Dead,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TaskState {
    pub state: TaskPhase,
    pub failed: bool,
    pub restarts: u64,
    /// `None` until the task has run at least once.
    #[serde(with = "rfc3339")]
    pub started_at: Option<Time>,
    #[serde(with = "rfc3339")]
    pub finished_at: Option<Time>,
    /// The most recent events, oldest first.
    #[serde(deserialize_with = "null_as_default")]
    pub events: Vec<TaskEvent>,
    /// The task failed permanently, as with an unknown image, so a restart would not help.
    /// Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_permanently: bool,
    /// The task may have finished unseen, so it is not run again unasked. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outcome_unknown: bool,
}

impl TaskState {
    /// The newest event that says what went wrong, rather than what was done about it.
    pub fn failure_event(&self) -> Option<&TaskEvent> {
        let newest =
            |wanted: fn(&TaskEvent) -> bool| self.events.iter().rfind(|event| wanted(event));
        let cause = newest(TaskEvent::is_failure);
        let unhealthy = newest(|event| event.kind == TaskEventKind::Unhealthy);
        match self.state {
            TaskPhase::Running => unhealthy.or(cause),
            TaskPhase::Pending => cause.or(unhealthy),
            TaskPhase::Dead if self.failed => cause.or(unhealthy),
            TaskPhase::Dead => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TaskEvent {
    #[serde(rename = "Type")]
    pub kind: TaskEventKind,
    pub time: Time,
    /// One line to show to the user.
    pub display_message: String,
    pub fails_task: bool,
    pub exit_code: i32,
    pub signal: i32,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    /// Set if the event says that `healthy_deadline` has passed. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_deadline: Option<MissedDeadline>,
}

/// Whether the message about a missed `healthy_deadline` says what was in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissedDeadline {
    Explained,
    Unexplained,
}

impl TaskEvent {
    pub fn new(kind: TaskEventKind, time: Time, message: impl Into<String>) -> Self {
        Self { kind, time, display_message: message.into(), ..Self::default() }
    }

    fn is_failure(&self) -> bool {
        use TaskEventKind::*;
        match self.kind {
            DriverFailure | SetupFailure | FailedValidation | Terminated => true,
            NotRestarting | SiblingFailed | Unhealthy => false,
            _ => self.fails_task,
        }
    }
}

/// The names are those of Nomad's API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskEventKind {
    #[default]
    Received,
    #[serde(rename = "Task Setup")]
    TaskSetup,
    #[serde(rename = "Setup Failure")]
    SetupFailure,
    #[serde(rename = "Failed Validation")]
    FailedValidation,
    /// A progress message from the driver, as during an image pull.
    Driver,
    #[serde(rename = "Driver Failure")]
    DriverFailure,
    Started,
    Terminated,
    Restarting,
    #[serde(rename = "Restart Signaled")]
    RestartSignaled,
    Signaling,
    #[serde(rename = "Not Restarting")]
    NotRestarting,
    #[serde(rename = "Waiting for shutdown delay")]
    ShutdownDelay,
    Killing,
    Killed,
    #[serde(rename = "Sibling Task Failed")]
    SiblingFailed,
    #[serde(rename = "Leader Task Dead")]
    LeaderDead,
    #[serde(rename = "Main Tasks Dead")]
    MainDead,
    /// Says why the allocation did not become healthy.
    #[serde(rename = "Alloc Unhealthy")]
    Unhealthy,
    #[serde(untagged)]
    Other(String),
}
