//! The state machine of one task: starting it, stopping it step by step, and its restart policy.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::task_input::{Exit, StartFailureKind, TaskRequest, TaskUpdate};
use crate::model::{
    JobKind, Nanos, ResolvedRestart, RestartMode, Task, TaskEvent, TaskEventKind as Kind,
    TaskPhase, TaskState, Time,
};

/// How many events are kept for each task. Nomad keeps the same number.
const MAX_EVENTS: usize = 10;

/// When a task runs, as its `lifecycle` block says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TaskRole {
    Prestart,
    Main,
    Poststart,
    Poststop,
}

/// The job's settings for a task that the state machine needs.
#[derive(Clone, Debug)]
pub(super) struct TaskRules {
    pub role: TaskRole,
    pub sidecar: bool,
    pub leader: bool,
    /// Whether exit code 0 means that the task is done. Otherwise it is restarted.
    pub runs_to_completion: bool,
    pub kill_timeout: Nanos,
    restart: ResolvedRestart,
    kill_signal: Option<String>,
    shutdown_delay: Nanos,
}

impl TaskRules {
    pub fn of(task: &Task, kind: JobKind) -> Self {
        let role = match task.lifecycle.as_ref().map(|lifecycle| lifecycle.hook.as_str()) {
            Some("prestart") => TaskRole::Prestart,
            Some("poststart") => TaskRole::Poststart,
            Some("poststop") => TaskRole::Poststop,
            _ => TaskRole::Main,
        };
        let sidecar = matches!(role, TaskRole::Prestart | TaskRole::Poststart)
            && task.lifecycle.as_ref().is_some_and(|lifecycle| lifecycle.sidecar);
        Self {
            role,
            sidecar,
            leader: task.leader,
            runs_to_completion: if role == TaskRole::Main { kind.is_batch() } else { !sidecar },
            kill_timeout: task.kill_timeout(),
            restart: task.restart(),
            kill_signal: Some(task.kill_signal.clone()).filter(|signal| !signal.is_empty()),
            shutdown_delay: task.shutdown_delay,
        }
    }

    /// Whether the task is meant to run for as long as the allocation does.
    pub fn is_long_running(&self) -> bool {
        self.role == TaskRole::Main || self.sidecar
    }
}

/// These rules are used to stop a task whose job the server has forgotten.
impl Default for TaskRules {
    fn default() -> Self {
        Self::of(&Task::default(), JobKind::Service)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum RunPhase {
    /// The task waits for its turn to start.
    Waiting,
    Starting,
    Running,
    Stopping(StopStep, AfterStop),
    /// The task waits out the restart policy's delay.
    Backoff {
        until: Time,
    },
    Dead,
}

/// The steps of a stop: the `shutdown_delay`, then the signal, then SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum StopStep {
    Delay { until: Time },
    Signalled { until: Time },
    Killed,
}

/// What happens to a task once it has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum AfterStop {
    End,
    Restart,
    /// Restart as after a failure, which counts against the restart policy.
    Retry,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TaskStateMachine {
    pub phase: RunPhase,
    pub state: TaskState,
    run: u32,
    /// When the restart policy's interval began, and the number of restarts since then.
    window: (Time, u32),
    /// What the driver waits for.
    #[serde(skip)]
    pub waiting: Option<String>,
    /// Whether the run was restored from disk and its driver has not reported on it yet.
    #[serde(skip)]
    unconfirmed: bool,
    #[serde(skip)]
    pub rules: TaskRules,
}

impl TaskStateMachine {
    pub fn new(now: Time) -> Self {
        let events = vec![TaskEvent::new(Kind::Received, now, "Task received by the node")];
        Self {
            phase: RunPhase::Waiting,
            state: TaskState { events, ..TaskState::default() },
            run: 0,
            window: (now, 0),
            waiting: None,
            unconfirmed: false,
            rules: TaskRules::default(),
        }
    }

    pub fn is_dead(&self) -> bool {
        self.phase == RunPhase::Dead
    }

    pub fn is_running(&self) -> bool {
        self.phase == RunPhase::Running && !self.unconfirmed && self.waiting.is_none()
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_dead() && !self.state.failed
    }

    pub fn note(&mut self, kind: Kind, now: Time, message: impl Into<String>) {
        self.record(TaskEvent::new(kind, now, message));
    }

    pub fn fail(&mut self, kind: Kind, now: Time, message: impl Into<String>) {
        self.state.failed = true;
        self.record(TaskEvent { fails_task: true, ..TaskEvent::new(kind, now, message) });
    }

    pub fn record(&mut self, event: TaskEvent) {
        let events = &mut self.state.events;
        events.drain(..events.len().saturating_sub(MAX_EVENTS - 1));
        events.push(event);
    }

    pub fn wake_at(&self) -> Option<Time> {
        match self.phase {
            RunPhase::Backoff { until }
            | RunPhase::Stopping(StopStep::Delay { until } | StopStep::Signalled { until }, _) => {
                Some(until)
            }
            _ => None,
        }
    }

    pub fn start(&mut self, name: &str, effects: &mut Vec<Effect>) {
        self.run += 1;
        self.phase = RunPhase::Starting;
        effects.push(Effect::Start { task: name.to_owned(), run: self.run });
    }

    /// Adopts the run after a restart of the agent. The earlier agent may have decided on a signal
    /// and not sent it, so the signal is sent again.
    pub fn restore(&mut self, name: &str, effects: &mut Vec<Effect>) {
        if matches!(self.phase, RunPhase::Starting | RunPhase::Running | RunPhase::Stopping(..)) {
            self.unconfirmed = true;
            effects.push(Effect::Adopt { task: name.to_owned(), run: self.run });
        }
        match &mut self.phase {
            RunPhase::Stopping(step @ StopStep::Signalled { .. }, _) => {
                *step = StopStep::Delay { until: Time::default() };
            }
            RunPhase::Stopping(StopStep::Killed, _) => {
                effects.push(Effect::Kill { task: name.to_owned() });
            }
            _ => {}
        }
    }

    /// Ends the task for good. A task that is not running gets no delay and no signal.
    pub fn end(&mut self, now: Time) {
        match &mut self.phase {
            RunPhase::Waiting | RunPhase::Backoff { .. } => self.mark_dead(now),
            RunPhase::Starting => {
                self.phase = RunPhase::Stopping(StopStep::Delay { until: now }, AfterStop::End);
            }
            RunPhase::Running => self.begin_stop(AfterStop::End, now),
            RunPhase::Stopping(_, after) => *after = AfterStop::End,
            RunPhase::Dead => {}
        }
    }

    pub fn apply_request(&mut self, run: u32, request: &TaskRequest, now: Time) {
        match request {
            _ if run != self.run || self.is_dead() => {}
            TaskRequest::Note(kind, message) => self.note(kind.clone(), now, message),
            // The inputs that the task is being started with are out of date already.
            TaskRequest::Restart(why) if self.phase == RunPhase::Starting => {
                self.note(Kind::RestartSignaled, now, why);
                self.phase = RunPhase::Stopping(StopStep::Delay { until: now }, AfterStop::Restart);
            }
            TaskRequest::Restart(why) => self.restart_on_request(why, now),
            TaskRequest::Fail(why) => self.fail(Kind::Killing, now, why),
        }
    }

    fn restart_on_request(&mut self, why: &str, now: Time) {
        match self.phase {
            RunPhase::Running => {
                self.note(Kind::RestartSignaled, now, why);
                self.begin_stop(AfterStop::Restart, now);
            }
            RunPhase::Backoff { .. } => self.phase = RunPhase::Waiting,
            _ => {}
        }
    }

    pub fn begin_stop(&mut self, after: AfterStop, now: Time) {
        let delay = self.rules.shutdown_delay;
        if delay > Nanos::ZERO {
            self.note(Kind::ShutdownDelay, now, format!("Waiting {delay} before the signal"));
        }
        self.phase = RunPhase::Stopping(StopStep::Delay { until: now + delay }, after);
    }

    /// Takes the step that is due, if any.
    pub fn tick(&mut self, name: &str, now: Time, effects: &mut Vec<Effect>) {
        let limit = self.rules.kill_timeout;
        match self.phase {
            RunPhase::Backoff { until } if until <= now => self.phase = RunPhase::Waiting,
            RunPhase::Stopping(StopStep::Delay { until }, after) if until <= now => {
                self.note(Kind::Killing, now, format!("Asked to stop; it is killed after {limit}"));
                self.phase = RunPhase::Stopping(StopStep::Signalled { until: now + limit }, after);
                let signal = self.rules.kill_signal.clone();
                effects.push(Effect::Stop { task: name.to_owned(), signal });
            }
            RunPhase::Stopping(StopStep::Signalled { until }, after) if until <= now => {
                self.note(Kind::Killing, now, format!("Still running after {limit}; killing it"));
                self.phase = RunPhase::Stopping(StopStep::Killed, after);
                effects.push(Effect::Kill { task: name.to_owned() });
            }
            _ => {}
        }
    }

    pub fn apply_update(&mut self, update: TaskUpdate, may_run_again: bool, now: Time) {
        let after_stop = match self.phase {
            RunPhase::Starting | RunPhase::Running => None,
            RunPhase::Stopping(_, after) => Some(after),
            _ => return,
        };
        let waited_for = self.waiting.take();
        self.unconfirmed = false;
        let (succeeded, failure_kind) = match update {
            TaskUpdate::Waiting(what) => {
                if waited_for.as_ref() != Some(&what) {
                    self.note(Kind::Driver, now, &what);
                }
                self.waiting = Some(what);
                return;
            }
            TaskUpdate::Started(at) => return self.started(at),
            TaskUpdate::Vanished if after_stop.is_none() && may_run_again => {
                if self.phase == RunPhase::Running {
                    let why = "The task is gone and left no exit status, as after a reboot";
                    self.note(Kind::Restarting, now, why);
                }
                return self.set_pending(RunPhase::Waiting);
            }
            TaskUpdate::Vanished => (false, StartFailureKind::Transient),
            TaskUpdate::StartFailed(failure) => {
                self.note(Kind::DriverFailure, now, failure.message);
                (false, failure.kind)
            }
            TaskUpdate::Exited(exit) => {
                // An exit that we asked for is recorded as a kill, so it is not shown as the cause
                // of a failure.
                let kind = if after_stop.is_some() { Kind::Killed } else { Kind::Terminated };
                self.record(exit_event(kind, &exit, now));
                (exit == Exit::Code(0), StartFailureKind::Transient)
            }
        };
        match after_stop {
            _ if !may_run_again => self.mark_dead(now),
            Some(AfterStop::End) => self.mark_dead(now),
            Some(AfterStop::Restart) => {
                self.state.restarts += 1;
                self.set_pending(RunPhase::Waiting);
            }
            None if succeeded && self.rules.runs_to_completion => self.mark_dead(now),
            None | Some(AfterStop::Retry) => self.apply_restart_policy(failure_kind, now),
        }
    }

    fn started(&mut self, at: Time) {
        if self.phase == RunPhase::Starting {
            self.phase = RunPhase::Running;
        }
        if self.state.state != TaskPhase::Running {
            self.state.state = TaskPhase::Running;
            self.state.started_at = Some(at);
            self.note(Kind::Started, at, "Task started");
        }
    }

    fn set_pending(&mut self, phase: RunPhase) {
        self.phase = phase;
        self.state.state = TaskPhase::Pending;
    }

    fn mark_dead(&mut self, now: Time) {
        self.phase = RunPhase::Dead;
        self.state.state = TaskPhase::Dead;
        self.state.finished_at = Some(now);
    }

    fn apply_restart_policy(&mut self, failure_kind: StartFailureKind, now: Time) {
        let ResolvedRestart { attempts, interval, delay, mode, .. } = self.rules.restart;
        if now > self.window.0 + interval {
            self.window = (now, 0);
        }
        let used_up = self.window.1 >= attempts;
        let reason_to_give_up = match failure_kind {
            StartFailureKind::Permanent => {
                Some("Another attempt would fail in the same way".to_owned())
            }
            StartFailureKind::NeedsReschedule => {
                Some("The allocation must be placed again".to_owned())
            }
            StartFailureKind::Transient if !used_up || mode == RestartMode::Delay => None,
            StartFailureKind::Transient if attempts == 0 => {
                Some("The restart policy allows no restarts".into())
            }
            StartFailureKind::Transient => {
                Some(format!("Used up the restart policy: {attempts} in {interval}"))
            }
        };
        if let Some(why) = reason_to_give_up {
            self.fail(Kind::NotRestarting, now, why);
            self.state.failed_permanently = failure_kind == StartFailureKind::Permanent;
            return self.mark_dead(now);
        }
        let mut until = now + delay;
        if used_up {
            until = until.max(self.window.0 + interval);
            self.window = (until, 0);
        } else {
            self.window.1 += 1;
        }
        self.state.restarts += 1;
        let wait = if used_up { (until - now).whole_seconds() } else { delay };
        self.note(Kind::Restarting, now, format!("Restarting in {wait}"));
        self.set_pending(RunPhase::Backoff { until });
    }
}

fn exit_event(kind: Kind, exit: &Exit, now: Time) -> TaskEvent {
    let (exit_code, signal, message) = match exit {
        Exit::Code(code) => (*code, 0, format!("Exited with code {code}")),
        Exit::Signal(signal) => (128 + signal, *signal, format!("Ended by signal {signal}")),
        Exit::OutOfMemory => (137, 9, "Killed for using more memory than its limit".to_owned()),
        Exit::Unknown(why) => (-1, 0, format!("Exit status unknown: {why}")),
    };
    let mut event = TaskEvent { exit_code, signal, ..TaskEvent::new(kind, now, message) };
    if *exit == Exit::OutOfMemory {
        event.details.insert("oom_killed".into(), "true".into());
    }
    event
}
