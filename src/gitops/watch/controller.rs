//! Compares the cluster with the source whenever either has changed, and starts a pass if they
//! differ.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attempts::{Attempts, attempt};
use super::notice::Notice;
use super::revision::{GoodRevision, SourceState};
use super::watcher::Watcher;
use crate::api::record::JobRecord;
use crate::gitops::outcome;
use crate::gitops::plan::{self, BlockReason, Cause, Plan, Step};
use crate::gitops::reconcile::{
    Event, GuardOverrides, Observer, ReconcileError, Report, RolloutResult, Waiter, execute,
    variables,
};
use crate::model::{Nanos, Time, short_id};

/// A rollout changes the cluster many times a second, and each comparison lists every job.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Controller<'a> {
    watcher: &'a Watcher,
    source_state: &'a SourceState,
    observer: Observer,
    /// The running pass updates this too.
    attempts: Arc<Mutex<Attempts>>,
    pass: Option<RunningPass>,
    /// The messages that have been reported and are still true, so that they are not repeated.
    reported: BTreeSet<String>,
    /// The last revision that a notice was sent for. The inner `None` is a source without a commit.
    notified_revision: Option<Option<String>>,
    /// The index of the newest record that has caused the source to be read again.
    reread_for: u64,
    /// `--retry` applies only to the first pass.
    has_retried: bool,
}

struct RunningPass {
    interrupt: CancellationToken,
    task: JoinHandle<()>,
}

impl<'a> Controller<'a> {
    pub fn new(watcher: &'a Watcher, source_state: &'a SourceState) -> Self {
        Self {
            watcher,
            source_state,
            observer: Observer::default(),
            attempts: Arc::default(),
            pass: None,
            reported: BTreeSet::new(),
            notified_revision: None,
            reread_for: 0,
            has_retried: false,
        }
    }

    pub async fn run(&mut self) {
        let mut revisions = self.source_state.revision.subscribe();
        let mut changes = self.watcher.client.changes_anywhere(JobRecord::PATH_PREFIX);
        loop {
            let revision = revisions.borrow_and_update().clone();
            if let Some(revision) = revision {
                let reconciled = self.reconcile(&revision).await;
                self.watcher.metrics.update(|it| it.record_comparison(reconciled.is_ok()));
                if let Err(error) = reconciled {
                    self.report_once(vec![Event::Warning(error.to_string())]);
                    self.watcher.restarter.restart_if_dead().await;
                }
            }
            let next_poll = Instant::now() + self.watcher.interval;
            let next_retry = self.attempts.lock().next_retry();
            tokio::select! {
                _ = revisions.changed() => {}
                () = async { sleep(MIN_RECONCILE_INTERVAL).await; changes.next().await } => {}
                () = sleep_until(next_retry.map_or(next_poll, |at| at.min(next_poll))) => {}
                () = self.pass_ends() => {}
            }
        }
    }

    async fn reconcile(&mut self, revision: &GoodRevision) -> Result<(), ReconcileError> {
        let running = self.attempts.lock().running.clone();
        let is_idle = self.pass.is_none();
        let mut plan = self.plan(revision).await?;
        let is_new = |step: &Step| running.get(&step.job) != Some(&attempt(step));
        let is_urgent = |step: &Step| is_new(step) && (is_idle || !step.is_bookkeeping());
        if plan.unblocked().any(is_urgent) {
            if self.end_pass().await {
                // The new pass takes up whatever the interrupted one was waiting for.
                plan = self.plan(revision).await?;
            }
            self.report_once(messages(&plan));
            self.start_pass(plan);
        } else if is_idle {
            self.report_once(messages(&plan));
            let is_deferred = |step: &Step| step.blocked_by == Some(BlockReason::Deferred);
            if !plan.steps.iter().any(is_deferred) && self.mark_notified(&plan) {
                let reports = blocked_reports(&plan);
                self.watcher.notices.send(Notice::PassEnded(plan.into(), reports));
            }
        }
        Ok(())
    }

    /// Notes that a notice is sent for the plan's revision. Returns whether it is the first one.
    fn mark_notified(&mut self, plan: &Plan) -> bool {
        let revision = plan.commit.as_ref().map(|commit| commit.id.clone());
        self.notified_revision.replace(revision.clone()) != Some(revision)
    }

    async fn plan(&mut self, revision: &GoodRevision) -> Result<Plan, ReconcileError> {
        let (Watcher { client, overrides, metrics, .. }, intent) = (self.watcher, &revision.intent);
        let observed = self.observer.observe(client, intent).await?;
        let of_variables =
            observed.variables.values().filter_map(|it| Some(it.record.as_ref()?.index));
        let newest = observed
            .records
            .values()
            .map(|record| record.index)
            .chain(of_variables)
            .max()
            .unwrap_or(0);
        self.source_state.newest_record.store(newest, Ordering::Relaxed);
        let retry = if self.has_retried { Vec::new() } else { overrides.retry.clone() };
        // A watcher follows its branch wherever that goes, backwards too.
        let mut options =
            GuardOverrides { retry, ..overrides.clone() }.options(intent, &observed, None)?;
        options.unattended_at = Some(Time::now());
        options.deferred = self.attempts.lock().deferred(intent, &observed);
        let mut plan = plan::make(intent, &observed, &options);

        let doubtful = plan.unblocked().filter(|step| may_undo_later_work(step, revision));
        let doubtful_variables = plan.variables.iter().filter(|change| {
            let is_later =
                change.seen_record.as_ref().is_some_and(|it| it.index > revision.after_record);
            is_later && change.is_change() && change.blocked_by.is_none()
        });
        let doubtful: Vec<_> = doubtful
            .map(|step| step.job.clone())
            .chain(doubtful_variables.map(|it| it.name()))
            .collect();
        if !doubtful.is_empty() {
            options.deferred.extend(doubtful);
            plan = plan::make(intent, &observed, &options);
            if std::mem::replace(&mut self.reread_for, newest) != newest {
                self.watcher.triggers.reload_signal().notify_one();
            }
        }
        variables::sync_now(&mut plan, client, &self.watcher.events).await?;
        metrics.update(|it| it.record_plan(intent.jobs.len(), &plan));
        Ok(plan)
    }

    fn start_pass(&mut self, whole: Plan) {
        let Watcher { client, notices, timeouts, events, metrics, stop, .. } = self.watcher;
        self.has_retried = true;
        let mut plan = whole.clone();
        plan.steps.retain(|step| step.blocked_by.is_none());
        let reported = plan.steps.iter().filter(|step| !step.is_bookkeeping());
        self.attempts.lock().running = reported.map(|it| (it.job.clone(), attempt(it))).collect();
        let should_notify =
            self.mark_notified(&whole) || !plan.steps.iter().all(Step::is_bookkeeping);

        let interrupt = stop.child_token();
        let (attempts, events, metrics) = (self.attempts.clone(), events.clone(), metrics.clone());
        let (superseded, stop) = (interrupt.clone(), stop.clone());
        let on_event = move |event: Event| {
            let Event::Finished(report) = &event else { return events(event) };
            let job = report.job.clone();
            let is_cut_short = matches!(
                report.result,
                RolloutResult::Interrupted(_) | RolloutResult::Skipped { .. }
            );
            if is_cut_short && superseded.is_cancelled() && !stop.is_cancelled() {
                return events(Event::Dropped(job));
            }
            metrics.update(|it| it.record_result(&report.result));
            let pause = attempts.lock().finish(&job, &report.result);
            events(event);
            if let Some(pause) = pause {
                events(Event::Info(format!("{job}: next attempt in {}", Nanos::from(pause))));
            }
        };
        let waiter = Waiter::new(client.clone(), *timeouts, Arc::new(on_event), interrupt.clone());
        let (whole, notices) = (Arc::new(whole), should_notify.then(|| notices.clone()));
        let task = tokio::spawn(async move {
            notices.iter().for_each(|notices| notices.send(Notice::PassBegan(whole.clone())));
            let mut reports = execute(&plan, &waiter, false).await;
            // After any failure there is a pause, so that the next pass does not start in the same
            // instant.
            let has_failed = !outcome::all_done(&reports);
            reports.extend(blocked_reports(&whole));
            if let Some(notices) = notices {
                notices.send(Notice::PassEnded(whole, reports));
            }
            if has_failed {
                waiter.interrupt.run_until_cancelled(sleep(MIN_RECONCILE_INTERVAL)).await;
            }
        });
        self.pass = Some(RunningPass { interrupt, task });
    }

    /// Interrupts the running pass and waits for it to end. Returns whether there was one.
    pub async fn end_pass(&mut self) -> bool {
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

    /// Reports the messages that were not among those of the previous call.
    fn report_once(&mut self, messages: Vec<Event>) {
        let before = std::mem::take(&mut self.reported);
        for message in messages {
            let (Event::Info(text) | Event::Warning(text)) = &message else { continue };
            if self.reported.insert(text.clone()) && !before.contains(text) {
                if matches!(message, Event::Warning(_)) {
                    self.watcher.notices.send(Notice::Problem(text.clone()));
                }
                (self.watcher.events)(message);
            }
        }
    }
}

/// Whether a pipeline or another watcher may have applied a commit that is newer than `revision`.
/// Such a step is deferred until the source has been read again.
fn may_undo_later_work(step: &Step, revision: &GoodRevision) -> bool {
    let is_later = |seen: &JobRecord| {
        seen.index > revision.after_record
            && (seen.revision != step.record.revision || seen.revision.is_none())
    };
    step.cause == Cause::Source
        && (step.is_change() || step.submits())
        && step.seen_record.as_ref().is_some_and(is_later)
}

fn blocked_reports(plan: &Plan) -> Vec<Report> {
    let report = |step: &Step| {
        let result = RolloutResult::Blocked(step.blocked_by.clone()?);
        Some(Report { job: step.job.clone(), result, took: Nanos::ZERO })
    };
    plan.steps.iter().filter_map(report).collect()
}

/// The messages about a plan besides those of its running steps: blocked steps, warnings, and that
/// everything is in sync.
fn messages(plan: &Plan) -> Vec<Event> {
    let blocked = plan.steps.iter().filter_map(|step| {
        let reason = step.blocked_by.as_ref().filter(|it| **it != BlockReason::Deferred)?;
        let remedy =
            reason.remedy(&step.job).map(|remedy| format!("; {remedy}")).unwrap_or_default();
        Some(Event::Warning(format!("{} is left alone: {reason}{remedy}", step.job)))
    });
    let at = plan.commit.as_ref().map(|commit| format!(" at {}", short_id(&commit.id)));
    let in_sync =
        plan.steps.iter().all(Step::is_bookkeeping).then(|| {
            Event::Info(format!("in sync{}; watching for changes", at.unwrap_or_default()))
        });
    blocked.chain(plan.warnings.iter().cloned().map(Event::Warning)).chain(in_sync).collect()
}
