//! The state machine of one task: starting it, stopping it step by step, and its restart policy.

use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::task_input::{Exit, RenderedFrom, StartFailureKind, TaskRequest, TaskUpdate};
use super::time::{MonotonicTime, Now};
use crate::model::TaskGroup;
use crate::model::{
    JobKind, Nanos, ResolvedRestart, RestartMode, Task, TaskEvent, TaskEventKind as Kind,
    TaskPhase, TaskState, Time,
};

/// How many events are kept for each task. Nomad keeps the same number.
const MAX_EVENTS: usize = 10;
/// A message may quote a job's text of any length, and a report must stay small enough to send.
const MAX_MESSAGE_BYTES: usize = 2048;
/// Without this, a task that fails at once could keep the node and the servers busy.
const MIN_TIME_BETWEEN_RESTARTS: Nanos = Nanos::from_millis(100);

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
    /// The group's `shutdown_delay`, if a restart of this task takes a service out of the catalogue.
    group_delay: Nanos,
    has_something_to_prefetch: bool,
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
            group_delay: Nanos::ZERO,
            has_something_to_prefetch: false,
        }
    }

    /// Adds what depends on the task's group.
    pub fn within(self, group: &TaskGroup, task: &Task) -> Self {
        let serves = !task.services.is_empty()
            || (self.role == TaskRole::Main && !group.services.is_empty());
        Self {
            group_delay: if serves { group.shutdown_delay() } else { Nanos::ZERO },
            has_something_to_prefetch: group.tasks_to_prefetch().any(|it| it.name == task.name),
            ..self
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
        until: MonotonicTime,
    },
    Dead,
}

/// The steps of a stop: the `shutdown_delay`, then the signal, then SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum StopStep {
    Delay { until: MonotonicTime },
    Signalled { until: MonotonicTime },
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
    window: (MonotonicTime, u32),
    /// When the last restart was due.
    #[serde(skip)]
    last_restart: Option<MonotonicTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendered_from: Option<RenderedFrom>,
    /// Its newest run only prefetches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_prefetch_run: bool,
    /// What was fetched is only known to this agent, so the next one fetches it again.
    #[serde(skip)]
    has_prefetched: bool,
    /// What the driver waits for is an image or an artifact.
    #[serde(skip)]
    pub is_fetching: bool,
    /// The wait of its templates for a turn, if they have a change.
    #[serde(skip)]
    pub turn_wait: Option<u64>,
    /// What the driver waits for.
    #[serde(skip)]
    pub waiting: Option<String>,
    /// Whether the run was restored from disk and its driver has not reported on it yet.
    #[serde(skip)]
    unconfirmed: bool,
    /// Whether the run was restored from disk and has not been seen alive since.
    #[serde(skip)]
    may_have_ended_unseen: bool,
    /// How a restored run ended, if the server knows of an end that the stored state lacks.
    #[serde(skip)]
    reported_end: Option<TaskState>,
    /// Since when this agent has seen the newest run running.
    #[serde(skip)]
    pub running_since: Option<MonotonicTime>,
    #[serde(skip)]
    pub rules: TaskRules,
}

impl TaskStateMachine {
    pub fn new(now: Now) -> Self {
        let events = vec![TaskEvent::new(Kind::Received, now.wall, "Task received by the node")];
        Self {
            phase: RunPhase::Waiting,
            state: TaskState { events, ..TaskState::default() },
            run: 0,
            window: (now.monotonic, 0),
            last_restart: None,
            waiting: None,
            rendered_from: None,
            is_prefetch_run: false,
            has_prefetched: false,
            is_fetching: false,
            turn_wait: None,
            unconfirmed: false,
            may_have_ended_unseen: false,
            reported_end: None,
            running_since: None,
            rules: TaskRules::default(),
        }
    }

    pub fn is_dead(&self) -> bool {
        self.phase == RunPhase::Dead
    }

    pub fn is_running(&self) -> bool {
        self.phase == RunPhase::Running && !self.unconfirmed && self.waiting.is_none()
    }

    pub fn has_open_run(&self) -> bool {
        matches!(self.phase, RunPhase::Starting | RunPhase::Running | RunPhase::Stopping(..))
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_dead() && !self.state.failed
    }

    pub fn note(&mut self, kind: Kind, now: Now, message: impl Into<String>) {
        self.record(TaskEvent::new(kind, now.wall, message));
    }

    pub fn fail(&mut self, kind: Kind, now: Now, message: impl Into<String>) {
        self.state.failed = true;
        self.record(TaskEvent { fails_task: true, ..TaskEvent::new(kind, now.wall, message) });
    }

    pub fn record(&mut self, mut event: TaskEvent) {
        event.display_message = shorten(event.display_message);
        let events = &mut self.state.events;
        events.drain(..events.len().saturating_sub(MAX_EVENTS - 1));
        events.push(event);
    }

    pub fn wake_at(&self) -> Option<MonotonicTime> {
        match self.phase {
            RunPhase::Backoff { until }
            | RunPhase::Stopping(StopStep::Delay { until } | StopStep::Signalled { until }, _) => {
                Some(until)
            }
            _ => None,
        }
    }

    pub fn start(&mut self, name: &str, effects: &mut Vec<Effect>) {
        self.begin_run(false);
        effects.push(Effect::Start { task: name.to_owned(), run: self.run });
    }

    pub fn lacks_prefetch(&self) -> bool {
        self.rules.has_something_to_prefetch && !self.has_prefetched
    }

    /// It does nothing unless a fetch is due.
    pub fn prefetch(&mut self, name: &str, effects: &mut Vec<Effect>) {
        if self.phase == RunPhase::Waiting && self.lacks_prefetch() {
            self.begin_run(true);
            effects.push(Effect::Prefetch { task: name.to_owned(), run: self.run });
        }
    }

    fn begin_run(&mut self, is_prefetch: bool) {
        self.run += 1;
        (self.running_since, self.turn_wait, self.may_have_ended_unseen) = (None, None, false);
        (self.phase, self.is_prefetch_run) = (RunPhase::Starting, is_prefetch);
    }

    /// Ends a restart delay. The restart policy begins a new interval, as after the whole delay.
    pub fn start_now(&mut self, now: Now) {
        if matches!(self.phase, RunPhase::Backoff { .. }) {
            self.note(Kind::RestartSignaled, now, "A start was requested");
            (self.phase, self.window) = (RunPhase::Waiting, (now.monotonic, 0));
        }
    }

    /// Adopts the run after a restart of the agent. The earlier agent may have decided on a signal
    /// and not sent it, so the signal is sent again.
    pub fn restore(&mut self, name: &str, effects: &mut Vec<Effect>) {
        if self.has_open_run() && self.is_prefetch_run {
            self.phase = RunPhase::Waiting;
        } else if self.has_open_run() {
            (self.unconfirmed, self.may_have_ended_unseen) = (true, true);
            effects.push(Effect::Adopt { task: name.to_owned(), run: self.run });
        }
        match &mut self.phase {
            RunPhase::Stopping(step @ StopStep::Signalled { .. }, _) => {
                *step = StopStep::Delay { until: MonotonicTime::default() };
            }
            RunPhase::Stopping(StopStep::Killed, _) => {
                effects.push(Effect::Kill { task: name.to_owned() });
            }
            _ => {}
        }
    }

    /// Catches up with what only the server knows, as after a full disk or a power cut has cost the
    /// newest record. The server would take any report that is behind for a late one.
    pub fn compare_with_server(&mut self, reported: Option<&TaskState>) {
        if let Some(reported) = reported {
            self.state.restarts = self.state.restarts.max(reported.restarts);
            if self.state.events.last().is_some_and(|last| reported.events.contains(last)) {
                self.state.events.clone_from(&reported.events);
            }
        }
        if self.unconfirmed {
            self.reported_end = reported.filter(|it| it.state == TaskPhase::Dead).cloned();
        }
    }

    /// Takes over the state of a task that has ended.
    pub fn end_as(&mut self, state: TaskState) {
        (self.phase, self.state) = (RunPhase::Dead, state);
    }

    /// Ends a task whose outcome is unknown. `known` is its last known state.
    pub fn end_unseen(&mut self, known: TaskState, is_failure: bool, now: Now) {
        let why = "The node has lost its records of the task, so its outcome is unknown";
        self.state =
            TaskState { failed_permanently: is_failure, outcome_unknown: is_failure, ..known };
        if is_failure {
            self.fail(Kind::Killed, now, why);
        } else {
            self.note(Kind::Killed, now, why);
        }
        self.mark_dead(now);
    }

    /// Ends the task for good. A task that is not running gets no delay and no signal.
    pub fn end(&mut self, now: Now) {
        match &mut self.phase {
            RunPhase::Waiting | RunPhase::Backoff { .. } => self.mark_dead(now),
            RunPhase::Starting => {
                self.phase =
                    RunPhase::Stopping(StopStep::Delay { until: now.monotonic }, AfterStop::End);
            }
            RunPhase::Running => self.begin_stop(AfterStop::End, now),
            RunPhase::Stopping(_, after) => *after = AfterStop::End,
            RunPhase::Dead => {}
        }
    }

    pub fn apply_request(&mut self, run: u32, request: &TaskRequest, now: Now) {
        match request {
            _ if run != self.run || self.is_dead() => {}
            TaskRequest::Note(kind, message) => self.note(kind.clone(), now, message),
            // The inputs that the task is being started with are out of date already.
            TaskRequest::Restart(why) if self.phase == RunPhase::Starting => {
                self.note(Kind::RestartSignaled, now, why);
                self.phase = RunPhase::Stopping(
                    StopStep::Delay { until: now.monotonic },
                    AfterStop::Restart,
                );
            }
            TaskRequest::Restart(why) => self.restart_on_request(why, now),
            TaskRequest::Fail(why) => self.fail(Kind::Killing, now, why),
            TaskRequest::Rendered(from) => self.rendered_from = Some(from.clone()),
            TaskRequest::AwaitTurn(wait) => self.turn_wait = Some(*wait),
            TaskRequest::EndTurn => self.turn_wait = None,
        }
    }

    fn restart_on_request(&mut self, why: &str, now: Now) {
        match self.phase {
            RunPhase::Running => {
                self.note(Kind::RestartSignaled, now, why);
                self.begin_stop(AfterStop::Restart, now);
            }
            RunPhase::Backoff { .. } => self.phase = RunPhase::Waiting,
            _ => {}
        }
    }

    pub fn begin_stop(&mut self, after: AfterStop, now: Now) {
        // An allocation that ends waits out its group's delay by itself.
        let group_delay =
            if after == AfterStop::Restart { self.rules.group_delay } else { Nanos::ZERO };
        let delay = group_delay + self.rules.shutdown_delay;
        if delay > Nanos::ZERO {
            self.note(Kind::ShutdownDelay, now, format!("Waiting {delay} before the signal"));
        }
        self.phase = RunPhase::Stopping(StopStep::Delay { until: now.monotonic + delay }, after);
    }

    /// Takes the step that is due, if any.
    pub fn tick(&mut self, name: &str, now: Now, effects: &mut Vec<Effect>) {
        let limit = self.rules.kill_timeout;
        match self.phase {
            RunPhase::Backoff { until } if until <= now.monotonic => self.phase = RunPhase::Waiting,
            RunPhase::Stopping(StopStep::Delay { until }, after) if until <= now.monotonic => {
                self.note(Kind::Killing, now, format!("Asked to stop; it is killed after {limit}"));
                self.phase =
                    RunPhase::Stopping(StopStep::Signalled { until: now.monotonic + limit }, after);
                let signal = self.rules.kill_signal.clone();
                effects.push(Effect::Stop { task: name.to_owned(), signal });
            }
            RunPhase::Stopping(StopStep::Signalled { until }, after) if until <= now.monotonic => {
                self.note(Kind::Killing, now, format!("Still running after {limit}; killing it"));
                self.phase = RunPhase::Stopping(StopStep::Killed, after);
                effects.push(Effect::Kill { task: name.to_owned() });
            }
            _ => {}
        }
    }

    pub fn apply_update(&mut self, update: TaskUpdate, may_run_again: bool, now: Now) {
        let after_stop = match self.phase {
            RunPhase::Starting | RunPhase::Running => None,
            RunPhase::Stopping(_, after) => Some(after),
            _ => return,
        };
        let waited_for = self.waiting.take();
        self.unconfirmed = false;
        self.is_fetching = matches!(update, TaskUpdate::Fetching(_));
        self.has_prefetched |= update == TaskUpdate::Prefetched;
        let is_gone = matches!(update, TaskUpdate::Vanished | TaskUpdate::Exited(Exit::Unknown(_)));
        if let Some(state) = self.reported_end.take_if(|_| is_gone) {
            return self.end_as(state);
        }
        // Nothing says that it crashed: the data folder may be a copy from when it still ran. A task
        // that runs to completion may have finished, so it is not simply started again.
        let has_vanished = is_gone && self.may_have_ended_unseen && !self.rules.runs_to_completion;
        let update =
            if has_vanished && after_stop.is_none() { TaskUpdate::Vanished } else { update };
        let (succeeded, failure_kind) = match update {
            TaskUpdate::Waiting(what) | TaskUpdate::Fetching(what) => {
                let what = shorten(what);
                if waited_for.as_ref() != Some(&what) {
                    self.note(Kind::Driver, now, &what);
                }
                self.waiting = Some(what);
                return;
            }
            TaskUpdate::Started(at) => return self.started(at, now),
            TaskUpdate::Alive => {
                self.may_have_ended_unseen = false;
                return;
            }
            TaskUpdate::Vanished | TaskUpdate::Prefetched
                if after_stop.is_none() && may_run_again =>
            {
                if self.phase == RunPhase::Running {
                    self.note(Kind::Restarting, now, TaskEvent::VANISHED);
                }
                return self.set_pending(RunPhase::Waiting);
            }
            TaskUpdate::Vanished | TaskUpdate::Prefetched => (false, StartFailureKind::Transient),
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

    fn started(&mut self, at: Time, now: Now) {
        self.running_since.get_or_insert(now.monotonic);
        if self.phase == RunPhase::Starting {
            self.phase = RunPhase::Running;
        }
        if self.state.state != TaskPhase::Running {
            self.state.state = TaskPhase::Running;
            self.state.started_at = Some(at);
            self.record(TaskEvent::new(Kind::Started, at, "Task started"));
        }
    }

    fn set_pending(&mut self, phase: RunPhase) {
        self.phase = phase;
        self.state.state = TaskPhase::Pending;
    }

    fn mark_dead(&mut self, now: Now) {
        self.phase = RunPhase::Dead;
        self.state.state = TaskPhase::Dead;
        self.state.finished_at = Some(now.wall);
    }

    fn apply_restart_policy(&mut self, failure_kind: StartFailureKind, now: Now) {
        let ResolvedRestart { attempts, interval, delay, mode, .. } = self.rules.restart;
        if now.monotonic > self.window.0 + interval {
            self.window = (now.monotonic, 0);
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
                Some(format!("Reached the restart policy's limit: {attempts} in {interval}"))
            }
        };
        if let Some(why) = reason_to_give_up {
            self.fail(Kind::NotRestarting, now, why);
            self.state.failed_permanently = failure_kind == StartFailureKind::Permanent;
            return self.mark_dead(now);
        }
        let earliest =
            self.last_restart.map(|it| it.min(now.monotonic) + MIN_TIME_BETWEEN_RESTARTS);
        let mut until = earliest.unwrap_or(now.monotonic).max(now.monotonic + delay);
        if used_up {
            until = until.max(self.window.0 + interval);
            self.window = (until, 0);
        } else {
            self.window.1 += 1;
        }
        self.state.restarts += 1;
        self.last_restart = Some(until);
        let wait = if used_up { (until - now.monotonic).whole_seconds() } else { delay };
        let event = TaskEvent::new(Kind::Restarting, now.wall, format!("Restarting in {wait}"));
        self.record(TaskEvent { start_delay: wait, ..event });
        self.set_pending(RunPhase::Backoff { until });
    }
}

/// Cuts the middle out of a long message, because the cause is usually at its end.
fn shorten(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        let from = message.floor_char_boundary(MAX_MESSAGE_BYTES / 2);
        let to = message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 4);
        message.replace_range(from..to, " ... ");
    }
    message
}

fn exit_event(kind: Kind, exit: &Exit, now: Now) -> TaskEvent {
    let (exit_code, signal, message) = match exit {
        Exit::Code(code) => (*code, 0, format!("Exited with code {code}")),
        Exit::Signal(signal) => (128 + signal, *signal, format!("Ended by signal {signal}")),
        Exit::OutOfMemory => (137, 9, "Killed for using more memory than its limit".to_owned()),
        Exit::Unknown(why) => (-1, 0, format!("Exit status unknown: {why}")),
    };
    let mut event = TaskEvent { exit_code, signal, ..TaskEvent::new(kind, now.wall, message) };
    if *exit == Exit::OutOfMemory {
        event.details.insert("oom_killed".into(), "true".into());
    }
    event
}
