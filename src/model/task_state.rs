//! The state and events of one task, as its node reports them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Nanos;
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
    /// What a task that is being started says that it waits for.
    pub fn current_wait(&self) -> Option<&TaskEvent> {
        let last = self.events.iter().rfind(|event| event.kind != TaskEventKind::Unhealthy);
        last.filter(|event| event.kind == TaskEventKind::Driver)
    }

    /// When it starts again, if it waits out its restart delay.
    pub fn restarts_at(&self) -> Option<Time> {
        let last = self.events.iter().rfind(|event| event.kind != TaskEventKind::Unhealthy)?;
        let is_waiting = self.state == TaskPhase::Pending && last.start_delay > Nanos::ZERO;
        is_waiting.then(|| last.time + last.start_delay)
    }

    /// The runs that went wrong, as far back as the events go, oldest first.
    pub fn crashes(&self) -> Vec<Crash<'_>> {
        let (mut crashes, mut started, mut open) = (Vec::new(), None, None);
        for event in &self.events {
            match event.kind {
                TaskEventKind::Started => (started, open) = (Some(event.time), None),
                TaskEventKind::Restarting => crashes.extend(open.take()),
                TaskEventKind::RestartSignaled if !event.fails_task => open = None,
                _ if event.is_failure() && open.is_none() => {
                    let ran_for = started.take().map_or(Nanos::ZERO, |at| event.time - at);
                    open = Some(Crash { cause: event, ran_for, is_restarted: true });
                }
                _ => {}
            }
        }
        crashes.extend(open.filter(|_| self.failed).map(|it| Crash { is_restarted: false, ..it }));
        crashes
    }

    /// The newest event that says what went wrong, rather than what was done about it.
    pub fn failure_event(&self) -> Option<&TaskEvent> {
        let events = match self.events.split_last() {
            // Nomad tells of an exit before it says whether the task has finished or starts again.
            Some((last, earlier)) if last.is_clean_exit() && !self.failed => earlier,
            _ => &self.events,
        };
        let newest = |wanted: fn(&TaskEvent) -> bool| events.iter().rfind(|event| wanted(event));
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
    /// How long a restart waits.
    #[serde(skip_serializing_if = "is_zero")]
    pub start_delay: Nanos,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    /// Set if the event says that `healthy_deadline` has passed. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_deadline: Option<MissedDeadline>,
}

/// A run of a task that went wrong.
#[derive(Clone, Copy)]
pub struct Crash<'a> {
    pub cause: &'a TaskEvent,
    /// It is zero if the task did not start.
    pub ran_for: Nanos,
    pub is_restarted: bool,
}

/// Whether the message about a missed `healthy_deadline` says what was in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissedDeadline {
    Explained,
    Unexplained,
}

impl TaskEvent {
    /// The message of a restart that follows no crash.
    pub const VANISHED: &str = "The task is gone and left no exit status, as after a reboot";

    /// The key in `details` that the client sets for [`Self::awaited_variable`].
    pub const AWAITED_VARIABLE: &str = "awaited_variable";

    pub fn new(kind: TaskEventKind, time: Time, message: impl Into<String>) -> Self {
        Self { kind, time, display_message: message.into(), ..Self::default() }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.details.get("oom_killed").is_some_and(|it| it == "true")
    }

    /// The variable that a template waits for, if the event says so.
    pub fn awaited_variable(&self) -> Option<&str> {
        self.details.get(Self::AWAITED_VARIABLE).map(String::as_str)
    }

    /// What went wrong, as in "exited with code 1". Unlike the message, it quotes nothing, so it
    /// cannot hold a secret.
    pub fn summary(&self) -> String {
        use TaskEventKind::*;
        match self.kind {
            Terminated if self.is_out_of_memory() => {
                "was killed for using more memory than its limit".to_owned()
            }
            Terminated if self.signal > 0 => format!("was ended by signal {}", self.signal),
            Terminated if self.exit_code < 0 => "ended with an unknown status".to_owned(),
            Terminated => format!("exited with code {}", self.exit_code),
            RestartSignaled => "was stopped because a check failed".to_owned(),
            DriverFailure => "could not be started".to_owned(),
            SetupFailure | FailedValidation => "could not be set up".to_owned(),
            Unhealthy => "did not become healthy".to_owned(),
            _ => "failed".to_owned(),
        }
    }

    fn is_clean_exit(&self) -> bool {
        self.kind == TaskEventKind::Terminated && self.exit_code == 0 && self.signal == 0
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

fn is_zero(delay: &Nanos) -> bool {
    *delay == Nanos::ZERO
}

#[cfg(test)]
mod tests {
    use super::TaskEventKind::{Restarting, Terminated};
    use super::*;

    #[test]
    fn a_clean_exit_is_a_failure_only_once_the_task_is_to_start_again() {
        let has_failure = |exit_code, kinds: &[TaskEventKind]| {
            let event = |kind: &TaskEventKind| TaskEvent {
                kind: kind.clone(),
                exit_code,
                ..TaskEvent::default()
            };
            let events = kinds.iter().map(event).collect();
            let task = TaskState { state: TaskPhase::Running, events, ..TaskState::default() };
            task.failure_event().is_some()
        };
        assert!(!has_failure(0, &[Terminated]));
        assert!(has_failure(0, &[Terminated, Restarting]));
        assert!(has_failure(1, &[Terminated]));
    }
}
