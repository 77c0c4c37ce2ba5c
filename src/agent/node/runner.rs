//! The allocation runner. It feeds events to `lifecycle` and stores the new state. Only then does
//! it carry out the effects and report to the server.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::launch::{self, Launcher};
use super::message::RunnerMessage;
use super::run_handle::RunHandle;
use super::store::{AllocRecord, RunRecord};
use super::tracked::{DesiredState, ObservedState, TrackedAlloc};
use super::{folders, inputs, probe, services};
use crate::agent::node::driver::{Driver, Run, RunControl, RunInstruction, permanent, transient};
use crate::agent::node::lifecycle::{AllocStateMachine, Effect, Event, Exit, ProbeId, TaskUpdate};
use crate::api::{AllocReport, AssignedAlloc};
use crate::model::{AllocId, TaskPhase, Time};

/// How soon to try again after the state could not be saved, for example on a full disk.
const SAVE_RETRY: Duration = Duration::from_secs(2);

/// A run that is starting or running. Dropping it stops the work for the run, but not the task.
struct ActiveRun {
    handle: RunHandle,
    instructions: watch::Sender<RunInstruction>,
    _work: AbortOnDropHandle<()>,
    _cancel_on_drop: DropGuard,
}

struct Runner {
    context: Arc<Context>,
    id: AllocId,
    tracked: Arc<TrackedAlloc>,
    launcher: Arc<Launcher>,
    record: AllocRecord,
    /// The record as it was last written, so that an unchanged one is not written again.
    saved: Vec<u8>,
    reported: Option<AllocReport>,
    /// These effects wait until the state that led to them is stored.
    effects: Vec<Effect>,
    /// The tasks whose last run has ended and has yet to be released.
    to_release: Vec<String>,
    active: BTreeMap<String, ActiveRun>,
    /// The releases in progress, by task. A task's next run waits for the release of its last one.
    releasing: BTreeMap<String, AbortOnDropHandle<()>>,
    probes: BTreeMap<ProbeId, AbortOnDropHandle<()>>,
    /// An allocation that must end before this one starts.
    blocker: Option<Arc<TrackedAlloc>>,
    messages: mpsc::UnboundedSender<RunnerMessage>,
}

/// Runs an allocation until it ends or the node shuts down. `stored` is its record from an earlier
/// agent, if there is one.
pub async fn run(
    context: Arc<Context>,
    id: AllocId,
    tracked: Arc<TrackedAlloc>,
    stored: Option<AllocRecord>,
) {
    let mut desired_changes = tracked.desired.subscribe();
    let is_restored = stored.is_some();
    let Some(record) = stored.or_else(|| tracked.assigned().map(|it| new_record(&it, &tracked)))
    else {
        tracked.mark_ended();
        return context.sweep_due.notify_one();
    };
    let (messages, mut inbox) = mpsc::unbounded_channel();
    let stopping = context.stopping.clone();
    let mut runner = Runner {
        launcher: Arc::new(Launcher::new(context.clone(), id.clone(), tracked.clone(), &record)),
        to_release: Vec::new(),
        context,
        id,
        tracked,
        record,
        saved: Vec::new(),
        reported: None,
        effects: Vec::new(),
        active: BTreeMap::new(),
        releasing: BTreeMap::new(),
        probes: BTreeMap::new(),
        blocker: None,
        messages,
    };
    if is_restored {
        runner.restore();
    }
    runner.apply_desired_state();
    loop {
        let is_saved = runner.save_and_apply_effects().await;
        if runner.record.lifecycle.has_ended() {
            stopping.run_until_cancelled(runner.finish()).await;
            return;
        }
        runner.publish();
        let due = runner.record.lifecycle.wake_at().map(|time| (time - Time::now()).to_std());
        let pause = due.into_iter().chain((!is_saved).then_some(SAVE_RETRY)).min();
        let blocker = runner.blocker.clone();
        tokio::select! {
            () = stopping.cancelled() => return,
            _ = desired_changes.changed() => runner.apply_desired_state(),
            Some(()) = async { blocker?.ended().await; Some(()) } => runner.apply_desired_state(),
            Some(()) = async { tokio::time::sleep(pause?).await; Some(()) } => {
                runner.step(Event::Tick);
            }
            Some(message) = inbox.recv() => runner.handle_message(message),
        }
        // Queued messages are stored and reported as one batch, unless an effect must be carried
        // out first.
        while runner.effects.is_empty()
            && let Ok(message) = inbox.try_recv()
        {
            runner.handle_message(message);
        }
    }
}

fn new_record(assigned: &AssignedAlloc, tracked: &TrackedAlloc) -> AllocRecord {
    let lifecycle = AllocStateMachine::new(&assigned.alloc, &assigned.job, Time::now());
    let bridge = assigned.job.group(&assigned.alloc.task_group).and_then(|it| it.bridge_driver());
    AllocRecord::new(lifecycle, tracked.ports.clone(), bridge.map(str::to_owned))
}

impl Runner {
    fn step(&mut self, event: Event) {
        self.effects.extend(self.record.lifecycle.step(event, Time::now()));
    }

    /// Adopts the stored runs. Those that are not adopted are released, because the previous agent
    /// may have died between storing an exit and releasing the run.
    fn restore(&mut self) {
        self.step(Event::Restored);
        let is_adopted = |name: &String| {
            self.effects.iter().any(|it| matches!(it, Effect::Adopt { task, .. } if task == name))
        };
        self.to_release =
            self.record.runs.keys().filter(|name| !is_adopted(name)).cloned().collect();
    }

    fn apply_desired_state(&mut self) {
        let Some(DesiredState { assigned, waits_for, .. }) = self.tracked.desired.borrow().clone()
        else {
            self.blocker = None;
            return self.step(Event::Dropped);
        };
        self.blocker =
            waits_for.iter().filter_map(|id| self.context.tracked(id)).find(|it| !it.has_ended());
        let blocked = self.blocker.is_some();
        self.step(Event::Assigned { alloc: &assigned.alloc, job: &assigned.job, blocked });
    }

    fn handle_message(&mut self, message: RunnerMessage) {
        match message {
            RunnerMessage::Checked(probe, result) => self.step(Event::Checked { probe, result }),
            RunnerMessage::Requested { task, run, request } => {
                self.step(Event::Requested { task: &task, run, request });
            }
            RunnerMessage::Task(task, update) => {
                let is_last = !matches!(update, TaskUpdate::Waiting(_) | TaskUpdate::Started(_));
                if is_last && self.active.remove(&task).is_some() {
                    self.to_release.push(task.clone());
                }
                self.step(Event::Task { task: &task, update });
            }
        }
    }

    /// Stores the state, and then carries out the pending effects. Returns whether the state is
    /// stored.
    async fn save_and_apply_effects(&mut self) -> bool {
        // The ended runs are looked up first, because the records of new runs replace theirs.
        let ended = std::mem::take(&mut self.to_release);
        let ended: Vec<_> = ended.iter().filter_map(|task| self.find_run(task)).collect();
        let desired = self.tracked.desired.borrow().clone();
        for effect in &self.effects {
            if let (Effect::Start { task, run }, Some(desired)) = (effect, &desired) {
                let record = launch::run_record(&desired.assigned, task, *run);
                self.record.runs.extend(record.map(|record| (task.clone(), record)));
            }
        }
        let saved = self.save().await;
        ended.into_iter().for_each(|(driver, run)| self.release(driver, run));
        for effect in std::mem::take(&mut self.effects) {
            match (effect, &saved) {
                (Effect::Start { task, .. }, Err(error)) => {
                    let failure = transient(format!("cannot write to the data folder: {error}"));
                    self.send_update(task, TaskUpdate::StartFailed(failure));
                }
                (Effect::Start { task, .. }, Ok(())) if desired.is_none() => {
                    self.send_update(task, TaskUpdate::Vanished)
                }
                (Effect::Start { task, .. }, Ok(())) => self.start_or_adopt(task, desired.clone()),
                (Effect::Adopt { task, .. }, _) => self.start_or_adopt(task, None),
                (Effect::Stop { task, signal }, _) => {
                    self.instruct(&task, RunInstruction::Stop(signal))
                }
                (Effect::Kill { task }, _) => self.instruct(&task, RunInstruction::Kill),
            }
        }
        saved.is_ok()
    }

    async fn save(&mut self) -> std::io::Result<()> {
        let text = serde_json::to_vec(&self.record)?;
        if text != self.saved {
            let (context, id) = (self.context.clone(), self.id.clone());
            let save = move || context.store.save(&id, &text).map(|()| text);
            self.saved = tokio::task::spawn_blocking(save).await??;
        }
        Ok(())
    }

    fn send_update(&self, task: String, update: TaskUpdate) {
        let _ = self.messages.send(RunnerMessage::Task(task, update));
    }

    fn instruct(&self, task: &str, instruction: RunInstruction) {
        if let Some(active) = self.active.get(task) {
            active.instructions.send_replace(instruction);
        }
    }

    fn find_run(&self, task: &str) -> Option<(Arc<dyn Driver>, Arc<Run>)> {
        let RunRecord { number, driver, log_limits } = self.record.runs.get(task)?;
        let run = Run {
            alloc: self.id.clone(),
            task: task.to_owned(),
            number: *number,
            record_folder: self.context.store.task_records_folder(&self.id, task),
            alloc_folder: self.context.store.alloc_folder(&self.id),
            log_limits: *log_limits,
            endpoint: Default::default(),
        };
        Some((self.context.drivers.get(driver)?, Arc::new(run)))
    }

    /// Starts a new run if there is a desired state, and otherwise adopts the stored run.
    fn start_or_adopt(&mut self, task: String, desired: Option<DesiredState>) {
        let Some((driver, run)) = self.find_run(&task) else {
            let failure = permanent("this node does not have the task's driver");
            return self.send_update(task, TaskUpdate::StartFailed(failure));
        };
        let (instructions, receiver) = watch::channel(RunInstruction::Run);
        let (messages, name) = (self.messages.clone(), task.clone());
        let on_update =
            move |update| drop(messages.send(RunnerMessage::Task(name.clone(), update)));
        let mut control = RunControl::new(receiver.clone(), on_update);
        let handle = RunHandle {
            driver,
            run,
            instructions: receiver,
            messages: self.messages.clone(),
            ended: self.context.stopping.child_token(),
            downloads: self.context.downloads.clone(),
        };
        let last_release = self.releasing.remove(&task);
        let has_run = self.record.lifecycle.task(&task).is_some_and(|it| it.started_at.is_some());
        let (launcher, worker_handle) = (self.launcher.clone(), handle.clone());
        let work = tokio::spawn(async move {
            let start_and_wait = async {
                if let Some(release) = last_release {
                    let _ = release.await;
                }
                let spec = match desired {
                    Some(desired) => {
                        match launcher.prepare(&desired, &worker_handle, has_run).await {
                            Ok(spec) => Some(spec),
                            Err(_) if control.is_cancelled() => return TaskUpdate::Vanished,
                            Err(failure) => return TaskUpdate::StartFailed(failure),
                        }
                    }
                    None => {
                        launcher.resume(&worker_handle);
                        None
                    }
                };
                worker_handle.driver.run(&worker_handle.run, spec, &mut control).await
            };
            let update = AssertUnwindSafe(start_and_wait).catch_unwind().await;
            control.send_update(update.unwrap_or_else(|_| {
                TaskUpdate::Exited(Exit::Unknown("its driver panicked".into()))
            }));
        });
        let _cancel_on_drop = handle.ended.clone().drop_guard();
        let _work = AbortOnDropHandle::new(work);
        self.active.insert(task, ActiveRun { handle, instructions, _work, _cancel_on_drop });
    }

    fn release(&mut self, driver: Arc<dyn Driver>, run: Arc<Run>) {
        let task = run.task.clone();
        let is_dead =
            self.record.lifecycle.task(&task).is_none_or(|it| it.state == TaskPhase::Dead);
        let context = self.context.clone();
        let work = tokio::spawn(async move {
            driver.release(&run).await;
            if is_dead {
                inputs::release(&context, &run.alloc, &run.task).await;
                let _ = tokio::task::spawn_blocking(move || {
                    folders::release_secrets(&run.task_folder())
                })
                .await;
            }
        });
        self.releasing.insert(task, AbortOnDropHandle::new(work));
    }

    /// Publishes the observed state, starts and stops probes to match it, and posts a report if
    /// anything changed.
    fn publish(&mut self) {
        let checks = self.record.lifecycle.checks();
        self.probes.retain(|id, _| checks.iter().any(|check| check.probe == Some(*id)));
        let report = self.record.lifecycle.report();
        let is_running =
            |name: &str| report.tasks.get(name).is_some_and(|it| it.state == TaskPhase::Running);
        let running = self.active.iter().filter(|(name, _)| is_running(name));
        let running = running.map(|(name, active)| (name.clone(), active.handle.clone())).collect();
        self.tracked.observed.send_replace(ObservedState {
            has_ended: false,
            checks: checks.to_vec(),
            running,
            serving: self.record.lifecycle.serving().map(String::from).collect(),
            group_is_serving: self.record.lifecycle.group_is_serving(),
        });
        for check in checks {
            if let Some(id) = check.probe {
                self.probes.entry(id).or_insert_with(|| {
                    let probing =
                        probe::run(self.launcher.clone(), id, check.clone(), self.messages.clone());
                    AbortOnDropHandle::new(tokio::spawn(probing))
                });
            }
        }
        let report = AllocReport { services: services::publish(&self.launcher), ..report };
        if self.reported.as_ref() != Some(&report) {
            self.context.outbox.post(report.clone());
            self.reported = Some(report);
        }
    }

    /// Releases the allocation and then reports its end, so that the server learns of the end only
    /// once the ports and mounts are free.
    async fn finish(mut self) {
        self.probes.clear();
        futures_util::future::join_all(self.releasing.into_values()).await;
        self.launcher.close(&self.id, self.record.runs.into_keys().collect()).await;
        self.tracked.mark_ended();
        self.context.outbox.post(self.record.lifecycle.report());
        if self.tracked.assigned().is_none() {
            self.context.sweep_due.notify_one();
        }
    }
}
