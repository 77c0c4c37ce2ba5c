//! `reconcile --watch`. One loop follows the source and another keeps the cluster at the last good
//! revision, so a git host that hangs holds up no healing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Event, Events, Limits, Observer, Permissions, ReconcileError, Triggers, Verdict, Waiter,
    execute,
};
use crate::client::Client;
use crate::model::{JobKey, Nanos, Time, short_id};
use crate::plan::{self, Action, Hindrance, Intent, Plan, Record, Step};

/// A rollout changes the cluster many times a second, and each look lists every job.
const LEAST_PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(15 * 60);

pub enum Unusable {
    /// Reading it again is cheap, and its author may mend it at any moment.
    Invalid(String),
    Unreachable(String),
}

/// What the watcher needs from the command that runs it.
#[async_trait]
pub trait Host: Send + Sync {
    async fn load(&self) -> Result<Intent, Unusable>;
    /// The target does not answer. A host that can start it does.
    async fn revive(&self);
}

pub struct Watcher {
    pub client: Client,
    pub host: Arc<dyn Host>,
    pub limits: Limits,
    pub permissions: Permissions,
    pub interval: Duration,
    pub events: Events,
    pub stop: CancellationToken,
}

/// What a step is an attempt at: the spec's hash, or `None` for a removal.
type Attempt = Option<String>;

fn attempt(step: &Step) -> Attempt {
    (step.action != Action::Remove).then(|| step.record.spec_hash.clone())
}

/// Shared with the pass that is running.
#[derive(Default)]
struct Attempts {
    running: BTreeMap<JobKey, Attempt>,
    failed: BTreeMap<JobKey, BackOff>,
}

struct BackOff {
    attempt: Attempt,
    pause: Duration,
    until: Instant,
}

struct Pass {
    interrupt: CancellationToken,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Memory {
    observer: Observer,
    attempts: Arc<Mutex<Attempts>>,
    pass: Option<Pass>,
    /// What has been said and still holds, so that it is not said again.
    said: BTreeSet<String>,
    has_retried: bool,
}

impl Watcher {
    /// Runs until `stop` is cancelled. `first` is the revision to start from, if there is one.
    pub async fn run(self, triggers: Triggers, first: Option<Intent>) {
        let (publish, revisions) = watch::channel(first.map(Arc::new));
        let mut memory = Memory::default();
        tokio::select! {
            () = self.follow_source(&triggers, publish) => {}
            () = self.keep_cluster(revisions, &mut memory) => {}
            () = self.stop.cancelled() => {}
        }
        memory.end_pass().await;
    }

    async fn follow_source(
        &self,
        triggers: &Triggers,
        publish: watch::Sender<Option<Arc<Intent>>>,
    ) {
        let (mut failures, mut trouble) = (0, None);
        loop {
            let loaded = match triggers.wait_until_git_is_done().await {
                Some(busy) => Err(Unusable::Invalid(format!("git is in the middle of {busy}"))),
                None => self.host.load().await,
            };
            failures =
                if matches!(loaded, Err(Unusable::Unreachable(_))) { failures + 1 } else { 0 };
            match loaded {
                // Git began to change the files while they were being read.
                Ok(_) if triggers.is_busy() => continue,
                Ok(intent) => {
                    if trouble.take().is_some() {
                        (self.events)(Event::Info("the source can be used again".to_owned()));
                    }
                    publish
                        .send_if_modified(|current| current.replace(Arc::new(intent)) != *current);
                }
                Err(Unusable::Invalid(why) | Unusable::Unreachable(why))
                    if trouble.as_ref() != Some(&why) =>
                {
                    let effect = match *publish.borrow() {
                        Some(_) => "the last good revision stays in force",
                        None => "nothing is changed until it can be used",
                    };
                    (self.events)(Event::Warning(format!("{why}; {effect}")));
                    trouble = Some(why);
                }
                Err(_) => {}
            }
            triggers.next(failures).await;
        }
    }

    async fn keep_cluster(
        &self,
        mut revisions: watch::Receiver<Option<Arc<Intent>>>,
        memory: &mut Memory,
    ) {
        let mut changes = self.client.changes_anywhere(Record::PATH_PREFIX);
        loop {
            let intent = revisions.borrow_and_update().clone();
            if let Some(intent) = intent
                && let Err(error) = self.look(&intent, memory).await
            {
                memory.say(&self.events, vec![Event::Warning(error.to_string())]);
                self.host.revive().await;
            }
            let next_retry = memory
                .attempts
                .lock()
                .failed
                .values()
                .map(|it| it.until)
                .filter(|at| *at > Instant::now())
                .min();
            let next_poll = Instant::now() + self.interval;
            tokio::select! {
                _ = revisions.changed() => {}
                () = async { sleep(LEAST_PAUSE_BETWEEN_LOOKS).await; changes.next().await } => {}
                () = sleep_until(next_retry.map_or(next_poll, |at| at.min(next_poll))) => {}
                () = memory.pass_ends() => {}
            }
        }
    }

    async fn look(&self, intent: &Intent, memory: &mut Memory) -> Result<(), ReconcileError> {
        let running = memory.attempts.lock().running.clone();
        let mut plan = self.plan(intent, memory).await?;
        let is_new = |step: &Step| running.get(&step.job) != Some(&attempt(step));
        let is_urgent =
            |step: &Step| is_new(step) && (running.is_empty() || step.action != Action::Note);
        if plan.unhindered().any(is_urgent) {
            if memory.end_pass().await {
                // What the pass was waiting for is taken up again by the new one.
                plan = self.plan(intent, memory).await?;
            }
            memory.say(&self.events, remarks(&plan));
            self.start_pass(plan, memory);
        } else if running.is_empty() {
            memory.say(&self.events, remarks(&plan));
        }
        Ok(())
    }

    async fn plan(&self, intent: &Intent, memory: &mut Memory) -> Result<Plan, ReconcileError> {
        let observed = memory.observer.observe(&self.client, intent).await?;
        let retry = if memory.has_retried { Vec::new() } else { self.permissions.retry.clone() };
        // A watcher follows its branch wherever that goes, backwards too.
        let mut options =
            Permissions { retry, ..self.permissions.clone() }.options(intent, &observed, None)?;
        options.unattended_at = Some(Time::now());
        let mut attempts = memory.attempts.lock();
        attempts.failed.retain(|job, back_off| {
            let (wanted, record) = (intent.jobs.get(job), observed.records.get(job));
            let in_sync = wanted.zip(record).zip(observed.jobs.get(job));
            let in_sync = in_sync.is_some_and(|((wanted, record), stub)| {
                record.proves_in_sync(&intent.owner, wanted, stub)
            });
            // A hold needs no pause besides, and `resume` must act at once.
            let is_held = record.is_some_and(|it| {
                it.standing.hold().is_some() && Some(&it.spec_hash) == back_off.attempt.as_ref()
            });
            let is_same = wanted.map(|wanted| &wanted.spec_hash) == back_off.attempt.as_ref();
            is_same && !in_sync && !is_held && (wanted.is_some() || record.is_some())
        });
        let waiting =
            attempts.failed.iter().filter(|(_, back_off)| back_off.until > Instant::now());
        options.deferred = waiting.map(|(job, _)| job.clone()).collect();
        Ok(plan::make(intent, &observed, &options))
    }

    fn start_pass(&self, mut plan: Plan, memory: &mut Memory) {
        memory.has_retried = true;
        plan.steps.retain(|step| step.hindrance.is_none());
        let is_reported = |step: &&Step| !matches!(step.action, Action::Note | Action::Forget);
        memory.attempts.lock().running =
            plan.steps.iter().filter(is_reported).map(|it| (it.job.clone(), attempt(it))).collect();
        let interrupt = self.stop.child_token();
        let (attempts, events, stop) =
            (memory.attempts.clone(), self.events.clone(), self.stop.clone());
        let superseded = interrupt.clone();
        let note = move |event: Event| {
            let Event::Finished(report) = &event else { return events(event) };
            let job = report.job.clone();
            if superseded.is_cancelled()
                && !stop.is_cancelled()
                && matches!(report.verdict, Verdict::Interrupted(_) | Verdict::Skipped { .. })
            {
                return events(Event::Dropped(job));
            }
            let pause = attempts.lock().conclude(&job, &report.verdict);
            events(event);
            if let Some(pause) = pause {
                events(Event::Info(format!("{job}: next attempt in {}", Nanos::from(pause))));
            }
        };
        let waiter =
            Waiter::new(self.client.clone(), self.limits, Arc::new(note), interrupt.clone());
        let task = tokio::spawn(async move { drop(execute(&plan, &waiter, false).await) });
        memory.pass = Some(Pass { interrupt, task });
    }
}

impl Attempts {
    /// The pause before the next attempt, if one is worth announcing.
    fn conclude(&mut self, job: &JobKey, verdict: &Verdict) -> Option<Duration> {
        let attempt = self.running.remove(job).flatten();
        let earlier = self.failed.remove(job);
        if matches!(
            verdict,
            Verdict::Done(_)
                | Verdict::Skipped { .. }
                | Verdict::Superseded
                | Verdict::Interrupted(_)
        ) {
            return None;
        }
        let pause = earlier.map_or(FIRST_RETRY, |earlier| (earlier.pause * 2).min(LONGEST_RETRY));
        self.failed.insert(job.clone(), BackOff { attempt, pause, until: Instant::now() + pause });
        let is_open = !matches!(verdict, Verdict::Failed(failure) if !failure.passing);
        (is_open && !matches!(verdict, Verdict::AwaitsPromotion)).then_some(pause)
    }
}

impl Memory {
    /// Whether one was running.
    async fn end_pass(&mut self) -> bool {
        let Some(pass) = &self.pass else { return false };
        pass.interrupt.cancel();
        self.pass_ends().await;
        true
    }

    async fn pass_ends(&mut self) {
        let Some(pass) = &mut self.pass else { return std::future::pending().await };
        if let Err(error) = (&mut pass.task).await
            && error.is_panic()
        {
            std::panic::resume_unwind(error.into_panic());
        }
        self.pass = None;
        self.attempts.lock().running.clear();
    }

    fn say(&mut self, events: &Events, remarks: Vec<Event>) {
        let before = std::mem::take(&mut self.said);
        for remark in remarks {
            let (Event::Info(text) | Event::Warning(text)) = &remark else { continue };
            if self.said.insert(text.clone()) && !before.contains(text) {
                events(remark);
            }
        }
    }
}

/// What a plan has to say besides the steps that are carried out.
fn remarks(plan: &Plan) -> Vec<Event> {
    let held_back = plan.steps.iter().filter_map(|step| {
        let hindrance = step.hindrance.as_ref().filter(|it| **it != Hindrance::Deferred)?;
        let remedy =
            hindrance.remedy(&step.job).map(|remedy| format!("; {remedy}")).unwrap_or_default();
        Some(Event::Warning(format!("{} is left alone: {hindrance}{remedy}", step.job)))
    });
    let at = plan
        .commit
        .as_ref()
        .map(|commit| format!(" at {}", short_id(&commit.id)))
        .unwrap_or_default();
    let settled =
        plan.steps.iter().all(|step| matches!(step.action, Action::Note | Action::Forget));
    let in_sync = settled.then(|| Event::Info(format!("in sync{at}; watching for changes")));
    held_back.chain(plan.warnings.iter().cloned().map(Event::Warning)).chain(in_sync).collect()
}
