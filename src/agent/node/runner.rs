//! The allocation runner. It feeds events to `lifecycle` and stores the new state. Only then does
//! it carry out the effects and report to the server.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::clock::Clock;
use super::context::Context;
use super::launch::{self, Launcher};
use super::message::RunnerMessage;
use super::prefetch;
use super::run_handle::RunHandle;
use super::store::AllocRecord;
use super::store::RunRecord;
use super::tracked::{DesiredState, ObservedState, TrackedAlloc};
use super::{folders, lost, probe, services};
use crate::agent::node::driver::{Driver, Run, RunControl, RunInstruction, permanent, transient};
use crate::agent::node::lifecycle::{AllocStateMachine, Effect, Event, Exit, ProbeId, TaskUpdate};
use crate::agent::node::threads::FILES;
use crate::api::{AllocReport, AssignedAlloc};
use crate::host::Durability;
use crate::model::{AllocId, Allocation, ClientStatus, DesiredStatus, TaskPhase};

/// How soon to try again after the state could not be saved, for example on a full disk.
const SAVE_RETRY: Duration = Duration::from_secs(2);
/// A driver that adopts a run which has already ended says so within this time.
const ADOPTION_WAIT: Duration = Duration::from_secs(2);

/// A task must stop even if no server answers. This comes out of its `kill_timeout`.
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(1);

const NO_DRIVER: &str = "this node does not have the task's driver";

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
    clock: Clock,
    /// The record as it was last written, so that an unchanged one is not written again.
    saved: Vec<u8>,
    /// What the next write must survive. A power cut may lose any change but the start or the end
    /// of a run, because the server or the driver repeats the others.
    durability: Durability,
    has_synced_folders: bool,
    reported: Option<AllocReport>,
    /// These effects wait until the state that led to them is stored.
    effects: Vec<Effect>,
    /// The tasks whose last run has ended and has yet to be released.
    to_release: Vec<String>,
    active: BTreeMap<String, ActiveRun>,
    /// The adopted tasks of which the driver has yet to say whether they still run.
    unchecked: BTreeSet<String>,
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
    let stopping = context.stopping.clone();
    let stored = match stored {
        Some(AllocRecord { is_lost: true, .. }) => {
            let ending = lost::end(&context, &id, tracked.assigned());
            let Some(record) = stopping.run_until_cancelled(ending).await else { return };
            Some(record)
        }
        stored => stored,
    };
    let is_restored = stored.is_some();
    let mut turn = None;
    if !is_restored {
        let is_unwanted =
            |it: &Option<DesiredState>| it.as_ref().is_none_or(|it| !it.assigned.alloc.is_wanted());
        tokio::select! {
            biased;
            () = stopping.cancelled() => return,
            _ = desired_changes.wait_for(is_unwanted) => {}
            granted = context.starts.turn() => turn = granted,
        }
    }
    let clock = Clock::resume(stored.as_ref().and_then(|it| it.clock.as_ref()));
    let Some(record) =
        stored.or_else(|| tracked.assigned().map(|it| new_record(&it, &tracked, &clock)))
    else {
        tracked.mark_ended();
        return context.sweep_due.notify_one();
    };
    let (messages, mut inbox) = mpsc::unbounded_channel();
    let mut runner = Runner {
        launcher: Arc::new(Launcher::new(context.clone(), id.clone(), tracked.clone(), &record)),
        to_release: Vec::new(),
        context,
        id,
        tracked,
        record,
        clock,
        saved: Vec::new(),
        durability: Durability::Crash,
        has_synced_folders: false,
        reported: None,
        effects: Vec::new(),
        active: BTreeMap::new(),
        unchecked: BTreeSet::new(),
        releasing: BTreeMap::new(),
        probes: BTreeMap::new(),
        blocker: None,
        messages,
    };
    if is_restored {
        runner.restore();
        stopping.run_until_cancelled(runner.learn_of_unseen_exits(&mut inbox)).await;
    }
    runner.apply_desired_state();
    loop {
        let is_saved = runner.save_and_apply_effects().await;
        turn.take_if(|_| runner.active.is_empty());
        if runner.record.lifecycle.has_ended() {
            drop(turn);
            stopping.run_until_cancelled(runner.finish(is_saved)).await;
            return;
        }
        runner.publish();
        if runner.unchecked.is_empty() {
            runner.tracked.checked.cancel();
        }
        let due = runner.record.lifecycle.wake_at().map(|time| (time - clock.monotonic()).to_std());
        let pause = due.into_iter().chain((!is_saved).then_some(SAVE_RETRY)).min();
        let (blocker, tracked) = (runner.blocker.clone(), runner.tracked.clone());
        let turn_ends = turn.as_ref().map(|it| it.ends);
        tokio::select! {
            () = stopping.cancelled() => return,
            () = tracked.start_now.notified() => runner.step(Event::StartNow),
            _ = desired_changes.changed() => runner.apply_desired_state(),
            Some(()) = async { blocker?.ended().await; Some(()) } => runner.apply_desired_state(),
            Some(()) = async { tokio::time::sleep(pause?).await; Some(()) } => {
                runner.step(Event::Tick);
            }
            Some(()) = async { tokio::time::sleep_until(turn_ends?).await; Some(()) } => turn = None,
            Some(message) = inbox.recv() => {
                turn = None;
                runner.handle_message(message);
            }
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

fn new_record(assigned: &AssignedAlloc, tracked: &TrackedAlloc, clock: &Clock) -> AllocRecord {
    let lifecycle = AllocStateMachine::new(&assigned.alloc, &assigned.job, clock.now());
    let bridge = assigned.job.group(&assigned.alloc.task_group).and_then(|it| it.bridge_driver());
    let mut record =
        AllocRecord::new(lifecycle, tracked.ports.lock().clone(), bridge.map(str::to_owned));
    record.create_index = assigned.alloc.create_index;
    record
}

fn is_lost_batch(AssignedAlloc { alloc, job }: &AssignedAlloc) -> bool {
    job.kind().is_batch() && alloc.client_status == ClientStatus::Lost
}

impl Runner {
    fn step(&mut self, event: Event) {
        self.effects.extend(self.record.lifecycle.step(event, self.clock.now()));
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

    /// The servers have given up a batch allocation while this node was away. If it has finished
    /// meanwhile, that must be seen before the stop, which would hide it.
    async fn learn_of_unseen_exits(&mut self, inbox: &mut mpsc::UnboundedReceiver<RunnerMessage>) {
        let Some(AssignedAlloc { alloc, job }) = self.tracked.assigned().filter(is_lost_batch)
        else {
            return;
        };
        self.save_and_apply_effects().await;
        let mut as_left = Allocation::clone(&alloc);
        (as_left.desired_status, as_left.client_status) =
            (DesiredStatus::Run, ClientStatus::Running);
        self.step(Event::Assigned { alloc: &as_left, job: &job, blocked: true });
        let deadline = tokio::time::Instant::now() + ADOPTION_WAIT;
        while !self.active.is_empty()
            && self.effects.is_empty()
            && let Ok(Some(message)) = tokio::time::timeout_at(deadline, inbox.recv()).await
        {
            self.handle_message(message);
        }
    }

    /// The report of the allocation that this one replaces, if that has done the same work here
    /// while the servers counted it as lost.
    fn work_done_before(&self, alloc: &Allocation) -> Option<Arc<AllocReport>> {
        let id = &alloc.previous_allocation;
        let earlier = self.context.tracked(id)?.assigned()?;
        let is_same_work = is_lost_batch(&earlier) && earlier.alloc.spec_index == alloc.spec_index;
        let has_succeeded =
            |it: &Arc<AllocReport>| it.status == ClientStatus::Complete && !it.was_stopped;
        self.context.outbox.latest(id).filter(|it| is_same_work && has_succeeded(it))
    }

    fn apply_desired_state(&mut self) {
        let Some(DesiredState { assigned, waits_for, .. }) = self.tracked.desired.borrow().clone()
        else {
            self.blocker = None;
            return self.step(Event::Dropped);
        };
        self.blocker =
            waits_for.iter().filter_map(|id| self.context.tracked(id)).find(|it| !it.has_ended());
        self.record.ports = self.tracked.ports.lock().clone();
        let blocked = self.blocker.is_some();
        let is_due = !blocked && self.record.runs.is_empty() && self.effects.is_empty();
        if is_due && let Some(done) = self.work_done_before(&assigned.alloc) {
            self.record.lifecycle.take_outcome(&done.tasks);
        }
        self.step(Event::Assigned { alloc: &assigned.alloc, job: &assigned.job, blocked });
    }

    fn handle_message(&mut self, message: RunnerMessage) {
        match message {
            RunnerMessage::Checked(probe, result) => self.step(Event::Checked { probe, result }),
            RunnerMessage::Requested { task, run, request } => {
                self.step(Event::Requested { task: &task, run, request });
            }
            RunnerMessage::Task(task, update) => {
                if !matches!(update, TaskUpdate::Started(_)) {
                    self.unchecked.remove(&task);
                }
                let is_last = !matches!(
                    update,
                    TaskUpdate::Waiting(_)
                        | TaskUpdate::Fetching(_)
                        | TaskUpdate::Started(_)
                        | TaskUpdate::Alive
                );
                if is_last && self.active.remove(&task).is_some() {
                    self.to_release.push(task.clone());
                    self.durability = Durability::PowerCut;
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
        if self.effects.iter().any(|it| matches!(it, Effect::Start { .. })) {
            self.durability = Durability::PowerCut;
        }
        let saved = self.save().await;
        ended.into_iter().for_each(|(driver, run)| self.release(driver, run, saved.is_ok()));
        if self.effects.iter().any(|it| matches!(it, Effect::Stop { .. })) {
            self.leave_catalogue().await;
        }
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
                (Effect::Prefetch { task, run }, _) => self.prefetch(task, run, desired.clone()),
                (Effect::Adopt { task, .. }, _) => {
                    self.unchecked.insert(task.clone());
                    self.start_or_adopt(task, None);
                }
                (Effect::Stop { task, signal }, _) => {
                    self.instruct(&task, RunInstruction::Stop(signal))
                }
                (Effect::Kill { task }, _) => self.instruct(&task, RunInstruction::Kill),
            }
        }
        saved.is_ok()
    }

    /// Lets the servers hear that a task no longer serves, before it gets its signal. They know that
    /// already of an allocation that they have stopped.
    async fn leave_catalogue(&mut self) {
        let is_listed =
            self.reported.as_ref().is_some_and(|it| it.services.iter().any(|it| it.is_passing()));
        if is_listed && self.tracked.assigned().is_some_and(|it| it.alloc.is_live()) {
            self.publish();
            let _ = tokio::time::timeout(
                DEREGISTER_TIMEOUT,
                self.context.outbox.until_delivered(&self.id),
            )
            .await;
        }
    }

    async fn save(&mut self) -> std::io::Result<()> {
        if serde_json::to_vec(&self.record)? == self.saved {
            return Ok(());
        }
        self.record.clock = Some(self.clock.reading());
        let text = serde_json::to_vec(&self.record)?;
        let (context, id, durability) = (self.context.clone(), self.id.clone(), self.durability);
        let syncs_folders = durability == Durability::PowerCut && !self.has_synced_folders;
        let save = move || {
            context.store.save(&id, &text, durability)?;
            if syncs_folders {
                context.store.sync_folders(&id)?;
            }
            std::io::Result::Ok(text)
        };
        self.saved = FILES.spawn(save).await??;
        self.has_synced_folders |= syncs_folders;
        self.durability = Durability::Crash;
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
        self.run_of(task, self.record.runs.get(task)?)
    }

    fn run_of(&self, task: &str, record: &RunRecord) -> Option<(Arc<dyn Driver>, Arc<Run>)> {
        let run = self.context.store.run(&self.id, task, record);
        Some((self.context.drivers.get(&record.driver)?, Arc::new(run)))
    }

    /// Starts a new run if there is a desired state, and otherwise adopts the stored run.
    fn start_or_adopt(&mut self, task: String, desired: Option<DesiredState>) {
        let Some((driver, run)) = self.find_run(&task) else {
            return self.send_update(task, TaskUpdate::StartFailed(permanent(NO_DRIVER)));
        };

        let last_release = self.releasing.remove(&task);
        let has_run = self.record.lifecycle.task(&task).is_some_and(|it| it.started_at.is_some());
        let record = self.record.runs.get(&task);
        let predates_boot = record.is_some_and(|it| it.predates_boot());
        let must_have_container = record.is_some_and(|it| {
            it.boot.is_some() && self.context.drivers.engine(&it.driver).is_some()
        }) && !predates_boot
            && self.record.lifecycle.task(&task).is_some_and(|it| it.state == TaskPhase::Running);
        let launcher = self.launcher.clone();
        self.spawn_run(driver, run, move |handle, mut control| async move {
            if let Some(release) = last_release {
                let _ = release.await;
            }
            let spec = match desired {
                Some(desired) => match launcher.prepare(&desired, &handle, has_run).await {
                    Ok(spec) => Some(spec),
                    Err(_) if control.is_cancelled() => return TaskUpdate::Vanished,
                    Err(failure) => return TaskUpdate::StartFailed(failure),
                },
                // Such a run is gone, and `secrets` is not mounted until the next one.
                None if predates_boot => None,
                None => {
                    launcher.resume(&handle);
                    None
                }
            };
            match handle.driver.run(&handle.run, spec, &mut control).await {
                // It may have finished, so it is not simply started again as after a reboot.
                TaskUpdate::Vanished if must_have_container => {
                    TaskUpdate::Exited(Exit::Unknown("its container was removed".into()))
                }
                update => update,
            }
        });
    }

    /// A prefetch leaves nothing to adopt or to release, so the record does not list its run.
    fn prefetch(&mut self, task: String, number: u32, desired: Option<DesiredState>) {
        let Some(desired) = desired else { return self.send_update(task, TaskUpdate::Vanished) };
        let record = launch::run_record(&desired.assigned, &task, number);
        let Some((driver, run)) = record.and_then(|it| self.run_of(&task, &it)) else {
            return self.send_update(task, TaskUpdate::StartFailed(permanent(NO_DRIVER)));
        };
        let launcher = self.launcher.clone();
        self.spawn_run(driver, run, move |handle, control| async move {
            let fetched = prefetch::run(&launcher, &desired, &handle, &control).await;
            match fetched {
                _ if control.is_cancelled() => TaskUpdate::Vanished,
                Ok(()) => TaskUpdate::Prefetched,
                Err(failure) => TaskUpdate::StartFailed(failure),
            }
        });
    }

    /// `work` returns the run's last update.
    fn spawn_run<Work: Future<Output = TaskUpdate> + Send + 'static>(
        &mut self,
        driver: Arc<dyn Driver>,
        run: Arc<Run>,
        work: impl FnOnce(RunHandle, RunControl) -> Work,
    ) {
        let (instructions, receiver) = watch::channel(RunInstruction::Run);
        let handle = RunHandle {
            driver,
            run,
            instructions: receiver.clone(),
            messages: self.messages.clone(),
            ended: self.context.stopping.child_token(),
            downloads: self.context.downloads.clone(),
            input_writes: self.launcher.input_writes.clone(),
        };
        let (for_updates, for_end) = (handle.clone(), handle.clone());
        let control = RunControl::new(receiver, move |update| for_updates.send_update(update));
        let work = AssertUnwindSafe(work(handle.clone(), control)).catch_unwind();
        let _work = AbortOnDropHandle::new(tokio::spawn(async move {
            let panicked = |_| TaskUpdate::Exited(Exit::Unknown("its driver panicked".into()));
            for_end.send_update(work.await.unwrap_or_else(panicked));
        }));
        let _cancel_on_drop = handle.ended.clone().drop_guard();
        self.active.insert(
            handle.run.task.clone(),
            ActiveRun { handle, instructions, _work, _cancel_on_drop },
        );
    }

    /// A task's stored inputs stay until its end is stored, or the next agent would miss them.
    fn release(&mut self, driver: Arc<dyn Driver>, run: Arc<Run>, is_saved: bool) {
        let task = run.task.clone();
        let is_dead =
            self.record.lifecycle.task(&task).is_none_or(|it| it.state == TaskPhase::Dead);
        let launcher = self.launcher.clone();
        let work = tokio::spawn(async move {
            driver.release(&run).await;
            if is_dead && is_saved {
                launcher.release_inputs([&run.task]).await;
            }
            if is_dead {
                let _ = FILES.spawn(move || folders::release_secrets(&run.task_folder())).await;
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
            is_restarting: self.record.lifecycle.is_restarting(),
            awaits_restart: report.tasks.values().any(|it| it.restarts_at().is_some()),
            cleared_turn_waits: self.record.lifecycle.cleared_turn_waits().clone(),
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
    async fn finish(mut self, is_saved: bool) {
        self.probes.clear();
        futures_util::future::join_all(std::mem::take(&mut self.releasing).into_values()).await;
        if is_saved {
            self.launcher.release_inputs(self.record.runs.keys()).await;
        }
        self.launcher.close(&self.id, self.record.runs.keys().cloned().collect()).await;
        // A successor that wakes at the end reads this report.
        self.context.outbox.remember(self.record.lifecycle.report());
        self.tracked.mark_ended();
        self.context.outbox.post_again(&self.id);
        if self.tracked.assigned().is_none() {
            self.context.sweep_due.notify_one();
        }
        if !is_saved {
            while self.tracked.assigned().is_some() && self.save().await.is_err() {
                tokio::time::sleep(SAVE_RETRY).await;
            }
            self.launcher.release_inputs(self.record.runs.keys()).await;
        }
    }
}
