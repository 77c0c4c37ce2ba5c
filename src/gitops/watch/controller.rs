//! Prepares a pass whenever the source or the cluster has changed, and executes it if it has work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::attempts::Attempts;
use super::metrics::Metrics;
use super::notice::{Notice, NoticeSender};
use super::revision::{GoodRevision, SourceState};
use crate::api::client::Client;
use crate::gitops::expiry::remove_expired;
use crate::gitops::outcome::Outcome;
use crate::gitops::pass::{Mode, Pass, Prepared};
use crate::gitops::plan::{
    BlockReason, Hold, Intent, Observed, Plan, PlanCache, Step, WatchOptions,
};
use crate::gitops::reconcile::{
    ErrorKind, Event, Events, GuardOverrides, Observer, PassError, Report, RolloutResult, Subject,
    Timeouts, Waiter, refused_changes,
};
use crate::model::{Nanos, Redacted, Redactor, Variable};

/// A rollout changes the cluster many times a second, and on Nomad each comparison lists every job.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a pass that could not even begin, as when the token may not write records.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(15);

/// What a controller works with.
#[derive(Clone)]
pub struct ControllerSettings {
    pub client: Client,
    pub timeouts: Timeouts,
    pub overrides: GuardOverrides,
    /// The longest time between two comparisons of the cluster with the source.
    pub interval: Duration,
    pub events: Events,
    pub notices: NoticeSender,
    pub metrics: Arc<Metrics>,
    /// The controller notifies this to have the source read again.
    pub reload: Arc<Notify>,
    pub stop: CancellationToken,
}

pub struct Controller<'a> {
    settings: &'a ControllerSettings,
    source_state: &'a SourceState,
    observer: Observer,
    cache: Option<Arc<PlanCache>>,
    /// The running pass updates this too.
    attempts: Arc<Mutex<Attempts>>,
    pass: Option<RunningPass>,
    /// Removes the previews that have expired, and then pauses.
    expiry: Option<AbortOnDropHandle<()>>,
    /// The messages that have been reported and are still true, so that they are not repeated.
    reported: BTreeSet<Redacted>,
    /// Why the last comparison with the cluster has failed.
    last_failure: Option<Redacted>,
    /// The last revision that a notice was sent for, and its outcome if no pass ran. The inner
    /// `None` is a source without a commit.
    notified: Option<(Option<String>, Option<Outcome>)>,
    /// The index of the newest record that has caused the source to be read again.
    reread_for: u64,
    /// `--retry` applies only to the first pass.
    has_retried: bool,
}

struct RunningPass {
    intent: Arc<Intent>,
    interrupt: CancellationToken,
    task: JoinHandle<()>,
}

/// A controller that is dropped, as in a crash, leaves no pass running.
impl Drop for RunningPass {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<'a> Controller<'a> {
    pub fn new(settings: &'a ControllerSettings, source_state: &'a SourceState) -> Self {
        Self {
            settings,
            source_state,
            observer: Observer::default(),
            cache: None,
            attempts: Arc::default(),
            pass: None,
            expiry: None,
            reported: BTreeSet::new(),
            last_failure: None,
            notified: None,
            reread_for: 0,
            has_retried: false,
        }
    }

    /// Runs until it is dropped. `after` is told of each comparison with the cluster whether it has worked.
    pub async fn run(&mut self, after: impl AsyncFn(bool)) {
        let mut revisions = self.source_state.revision.subscribe();
        let mut changes = self.settings.client.changes_anywhere(Variable::RESERVED_PREFIX);
        loop {
            let revision = revisions.borrow_and_update().clone();
            if let Some(revision) = revision {
                let reconciled = self.reconcile(&revision).await;
                let has_worked = reconciled.is_ok();
                if let Some(failure) = self.last_failure.take().filter(|_| has_worked) {
                    self.report_recovery(&failure);
                }
                self.settings.metrics.update(|it| it.record_comparison(has_worked));
                if let Err(error) = reconciled {
                    self.last_failure = Some(error.message.clone());
                    self.report_once(vec![Event::Warning(error.message)], &[]);
                }
                after(has_worked).await;
            }
            let next_poll = Instant::now() + self.settings.interval;
            let next_retry = self.attempts.lock().next_retry();
            tokio::select! {
                biased;
                _ = revisions.changed() => {}
                () = self.pass_ends() => {}
                () = async { sleep(MIN_RECONCILE_INTERVAL).await; changes.next().await } => {}
                () = sleep_until(next_retry.map_or(next_poll, |at| at.min(next_poll))) => {}
            }
        }
    }

    async fn reconcile(&mut self, revision: &GoodRevision) -> Result<(), PassError> {
        // A step of an earlier revision may be waiting for its turn, and must not start any more.
        if self.pass.as_ref().is_some_and(|pass| pass.intent != revision.intent) {
            self.end_pass().await;
        }
        // A new commit gets a verdict of its own, so what was backing off is tried at once.
        if self.notified.as_ref().is_some_and(|it| it.0 != revision.intent.revision()) {
            self.attempts.lock().end_pauses();
        }
        let running = self.attempts.lock().running.clone();
        let mut prepared = self.prepare(revision).await?;
        self.start_expiry(&prepared.plan);
        if self.pass.is_some() {
            let is_new = |step: &Step| running.get(&step.key) != Some(&step.attempt());
            if !prepared.plan.unblocked().any(|step| is_new(step) && !step.is_bookkeeping()) {
                return Ok(());
            }
            // The new pass takes up whatever the interrupted one was waiting for.
            self.end_pass().await;
            prepared = self.prepare(revision).await?;
        }
        let mut messages = messages(&prepared.plan, &prepared.redactor);
        messages.extend(self.waits_for_the_source(&prepared));
        self.report_once(messages, &self.holds_told_by_passes(&prepared));
        let is_deferred = |step: &Step| step.blocked_by == Some(BlockReason::Deferred);
        if prepared.has_work() {
            self.start_pass(prepared, revision.intent.clone());
        } else if !prepared.plan.steps.iter().any(is_deferred) {
            let reports = blocked_reports(&prepared.plan, &prepared.redactor);
            let now = Some((revision.intent.revision(), Some(Outcome::of(&reports))));
            if std::mem::replace(&mut self.notified, now.clone()) != now {
                self.settings.notices.send(Notice::PassEnded(prepared.shown().into(), reports));
            }
        }
        Ok(())
    }

    /// The messages about the jobs that are held for a failure which a pass has told of.
    fn holds_told_by_passes(&self, Prepared { plan, redactor, .. }: &Prepared) -> Vec<Redacted> {
        let keys = self.attempts.lock().take_newly_held();
        let is_told = |step: &&Step| {
            matches!(step.blocked_by, Some(BlockReason::Held(Hold::Failed(_))))
                && keys.contains(&step.key)
        };
        plan.steps.iter().filter(is_told).filter_map(|it| why_blocked(it, redactor)).collect()
    }

    /// A step that might undo a later revision waits for the next read. That is worth a warning only
    /// while the source cannot be used.
    fn waits_for_the_source(&self, Prepared { plan, redactor, .. }: &Prepared) -> Vec<Event> {
        if !plan.needs_reread || self.source_state.staleness.borrow().is_none() {
            return Vec::new();
        }
        let backing_off = self.attempts.lock().deferred();
        let waiting = plan.steps.iter().filter(|it| {
            it.acts()
                && it.blocked_by == Some(BlockReason::Deferred)
                && !backing_off.contains_key(&it.key)
        });
        let why = "another run may have applied a later revision, and the source cannot be used";
        waiting.map(|it| Event::Warning(left_alone(it, why, redactor))).collect()
    }

    async fn prepare(&mut self, revision: &GoodRevision) -> Result<Prepared, PassError> {
        let ControllerSettings { client, overrides, metrics, events, reload, .. } = self.settings;
        let retry = if self.has_retried { Vec::new() } else { overrides.retry.clone() };
        let (running, deferred) = {
            let attempts = self.attempts.lock();
            (attempts.running.clone(), attempts.deferred())
        };
        let GoodRevision { after_record: read_after, may_remove, .. } = *revision;
        let pass = Pass {
            intent: revision.intent.clone(),
            mode: Mode::Watching(WatchOptions { read_after, may_remove, running }),
            overrides: GuardOverrides { retry, ..overrides.clone() },
            // A watcher follows its branch wherever that goes, backwards too.
            history: None,
            enclosing: Vec::new(),
            deferred,
            written_earlier: Default::default(),
            redactor: events.redactor.clone(),
            cache: self.cache.clone(),
        };
        let mut prepared = pass.prepare(client, &mut self.observer).await?;
        self.cache = prepared.cache.take();
        let newest = newest_record(&prepared.observed);
        self.source_state.newest_record.store(newest, Ordering::Relaxed);
        if prepared.plan.needs_reread && std::mem::replace(&mut self.reread_for, newest) != newest {
            reload.notify_one();
        }
        let refused = refused_changes(&prepared.plan, &prepared.redactor);
        self.source_state
            .refused
            .send_if_modified(|known| std::mem::replace(known, refused.clone()) != refused);
        self.attempts.lock().forget_all_but(&prepared.plan);
        metrics.update(|it| it.record_plan(revision.intent.jobs.len(), &prepared.plan));
        Ok(prepared)
    }

    fn start_expiry(&mut self, plan: &Plan) {
        if plan.expired.is_empty() || self.expiry.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let ControllerSettings { client, timeouts, events, stop, interval, .. } =
            self.settings.clone();
        let (waiter, expired) = (Waiter::new(client, timeouts, events, stop), plan.expired.clone());
        self.expiry = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            remove_expired(&expired, &waiter).await;
            sleep(interval).await;
        })));
    }

    fn start_pass(&mut self, prepared: Prepared, intent: Arc<Intent>) {
        let ControllerSettings { client, notices, timeouts, events, stop, .. } = self.settings;
        let plan = &prepared.plan;
        self.has_retried |= !plan.needs_reread;
        self.attempts.lock().running =
            plan.unblocked().map(|it| (it.key.clone(), it.attempt())).collect();
        let is_new = self.notified.as_ref().is_none_or(|it| it.0 != intent.revision());
        let should_notify = is_new || !plan.unblocked().all(Step::is_bookkeeping);
        if should_notify {
            self.notified = Some((intent.revision(), None));
        }

        let interrupt = stop.child_token();
        let waiter =
            Waiter::new(client.clone(), *timeouts, self.pass_events(&interrupt), interrupt.clone());
        let shown = should_notify.then(|| Arc::new(prepared.shown()));
        let (notices, events) = (notices.clone(), events.clone());
        let task = tokio::spawn(async move {
            shown.iter().for_each(|plan| notices.send(Notice::PassBegan(plan.clone())));
            // After any failure there is a pause, so that the next pass does not start in the same
            // instant.
            let pause = match prepared.execute(&waiter, false).await {
                Ok(reports) => {
                    let is_settled = |it: &Report| it.result.is_done() || is_blocked(&it.result);
                    let has_failed = !reports.iter().all(is_settled);
                    let is_outdated = |it: &Report| matches!(it.result, RolloutResult::Outdated);
                    if let Some(plan) = shown {
                        // What was outdated is planned again, and reported then.
                        let is_complete = !reports.iter().any(is_outdated);
                        let reports = reports.into_iter().filter(|it| !is_outdated(it)).collect();
                        notices.send(match is_complete {
                            true => Notice::PassEnded(plan, reports),
                            false => Notice::PassCutShort(plan, reports),
                        });
                    }
                    if has_failed { MIN_RECONCILE_INTERVAL } else { Duration::ZERO }
                }
                Err(error) if error.kind == ErrorKind::Conflict => MIN_RECONCILE_INTERVAL,
                Err(error) => {
                    notices.send(Notice::Problem(error.message.clone()));
                    events.send(Event::Warning(error.message));
                    PAUSE_AFTER_ERROR
                }
            };
            waiter.interrupt.run_until_cancelled(sleep(pause)).await;
        });
        self.pass = Some(RunningPass { intent, interrupt, task });
    }

    /// Counts each result of a pass and passes it on, unless the next pass takes the step up.
    fn pass_events(&self, interrupt: &CancellationToken) -> Events {
        let ControllerSettings { events, metrics, stop, .. } = self.settings.clone();
        let (attempts, interrupt) = (self.attempts.clone(), interrupt.clone());
        Events::new(events.redactor.clone(), move |event| {
            let Event::Finished(Report { subject, result, .. }) = &event else {
                if let Event::Dropped(subject) = &event {
                    attempts.lock().succeed(subject.key());
                }
                return events.send(event);
            };
            let is_superseded = interrupt.is_cancelled() && !stop.is_cancelled();
            let is_taken_up = match result {
                RolloutResult::Interrupted(_) | RolloutResult::Skipped { .. } => is_superseded,
                result => matches!(result, RolloutResult::Outdated) || is_blocked(result),
            };
            let (subject, pause) = (subject.clone(), attempts.lock().finish(subject.key(), result));
            if is_taken_up {
                return events.send(Event::Dropped(subject));
            }
            metrics.update(|it| it.record_result(result));
            events.send(event);
            if let Some(pause) = pause {
                events.info(format!("{subject}: next attempt in {}", Nanos::from(pause)));
            }
        })
    }

    /// Interrupts the running pass, if there is one, and waits for it to end.
    pub async fn end_pass(&mut self) {
        if let Some(pass) = &self.pass {
            pass.interrupt.cancel();
            self.pass_ends().await;
        }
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

    fn report_recovery(&mut self, failure: &Redacted) {
        // It is news if it comes back.
        self.reported.remove(failure);
        let ControllerSettings { events, notices, .. } = self.settings;
        let message = "the cluster can be compared with the source again";
        events.info(message);
        notices.send(Notice::Recovery(events.redactor.redact(message)));
    }

    /// Reports the messages that were not among those of the previous call.
    /// Those in `only_for_log` are no reason for a notification.
    fn report_once(&mut self, messages: Vec<Event>, only_for_log: &[Redacted]) {
        let before = std::mem::take(&mut self.reported);
        for message in messages {
            let (Event::Info(text) | Event::Warning(text)) = &message else { continue };
            if self.reported.insert(text.clone()) && !before.contains(text) {
                if matches!(message, Event::Warning(_)) && !only_for_log.contains(text) {
                    self.settings.notices.send(Notice::Problem(text.clone()));
                }
                self.settings.events.send(message);
            }
        }
    }
}

/// A blocked step is reported once, as a message, and not by every pass.
fn is_blocked(result: &RolloutResult) -> bool {
    matches!(result, RolloutResult::Blocked(_))
}

fn newest_record(observed: &Observed) -> u64 {
    let records = observed.listings().records;
    let of_jobs = records.values().map(|record| record.stamp);
    let of_others = observed.resource_records().map(|it| it.stamp);
    let of_sources = observed.sources.iter().map(|record| record.stamp);
    of_jobs.chain(of_others).chain(of_sources).map(|stamp| stamp.index).max().unwrap_or(0)
}

fn blocked_reports(plan: &Plan, redactor: &Redactor) -> Vec<Report> {
    let report = |step: &Step| {
        let result = RolloutResult::Blocked(step.blocked_by.clone()?);
        Some(Report {
            subject: Subject::new(step.key.clone(), redactor),
            result,
            took: Nanos::ZERO,
        })
    };
    plan.steps.iter().filter_map(report).collect()
}

fn left_alone(step: &Step, why: impl std::fmt::Display, redactor: &Redactor) -> Redacted {
    redactor.redact(format!("{} is left alone: {why}", step.key))
}

fn why_blocked(step: &Step, redactor: &Redactor) -> Option<Redacted> {
    Some(left_alone(step, step.blocked_by.as_ref()?.explain(&step.key.to_string()), redactor))
}

/// The messages about a plan besides those of its running steps: blocked steps, warnings, and that
/// everything is in sync.
fn messages(plan: &Plan, redactor: &Redactor) -> Vec<Event> {
    let is_only_deferred = |step: &Step| match &step.blocked_by {
        Some(BlockReason::After { guard: false, .. }) => plan.needs_reread,
        reason => *reason == Some(BlockReason::Deferred),
    };
    let blocked = plan.steps.iter().filter(|step| !is_only_deferred(step));
    let blocked = blocked.filter_map(|step| why_blocked(step, redactor));
    let at = plan.commit.as_ref().map(|commit| format!(" at {}", commit.label()));
    let in_sync = format!("in sync{}; watching for changes", at.unwrap_or_default());
    let in_sync =
        plan.steps.iter().all(Step::is_bookkeeping).then(|| Event::Info(redactor.redact(in_sync)));
    blocked.chain(plan.warnings.iter().cloned()).map(Event::Warning).chain(in_sync).collect()
}
