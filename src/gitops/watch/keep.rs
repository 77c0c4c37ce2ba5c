//! Looks at the cluster whenever it or the source has changed, and starts a pass if it must.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attempts::{Attempts, attempt};
use super::{Notice, Reading, Shared, Watcher};
use crate::api::record::Record;
use crate::gitops::plan::{self, Cause, Hindrance, Plan, Step};
use crate::gitops::reconcile::{
    Event, Observer, Permissions, ReconcileError, Report, Verdict, Waiter, execute,
};
use crate::model::{Nanos, Time, short_id};

/// A rollout changes the cluster many times a second, and each look lists every job.
const LEAST_PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub struct Keeper<'a> {
    watcher: &'a Watcher,
    shared: &'a Shared,
    observer: Observer,
    /// Shared with the pass that is running.
    attempts: Arc<Mutex<Attempts>>,
    pass: Option<Pass>,
    /// What has been said and still holds, so that it is not said again.
    said: BTreeSet<String>,
    /// The last revision that a notice has told of.
    told_of: Option<Option<String>>,
    /// The newest record for whose sake the source was read again.
    reread_for: u64,
    has_retried: bool,
}

struct Pass {
    interrupt: CancellationToken,
    task: JoinHandle<()>,
}

impl<'a> Keeper<'a> {
    pub fn new(watcher: &'a Watcher, shared: &'a Shared) -> Self {
        Self {
            watcher,
            shared,
            observer: Observer::default(),
            attempts: Arc::default(),
            pass: None,
            said: BTreeSet::new(),
            told_of: None,
            reread_for: 0,
            has_retried: false,
        }
    }

    pub async fn keep_cluster(&mut self) {
        let mut readings = self.shared.reading.subscribe();
        let mut changes = self.watcher.client.changes_anywhere(Record::PATH_PREFIX);
        loop {
            let reading = readings.borrow_and_update().clone();
            if let Some(reading) = reading {
                let looked = self.look(&reading).await;
                self.watcher.vitals.update(|it| it.note_look(looked.is_ok()));
                if let Err(error) = looked {
                    self.say(vec![Event::Warning(error.to_string())]);
                    self.watcher.host.revive().await;
                }
            }
            let next_poll = Instant::now() + self.watcher.interval;
            let next_retry = self.attempts.lock().next_retry();
            tokio::select! {
                _ = readings.changed() => {}
                () = async { sleep(LEAST_PAUSE_BETWEEN_LOOKS).await; changes.next().await } => {}
                () = sleep_until(next_retry.map_or(next_poll, |at| at.min(next_poll))) => {}
                () = self.pass_ends() => {}
            }
        }
    }

    async fn look(&mut self, reading: &Reading) -> Result<(), ReconcileError> {
        let running = self.attempts.lock().running.clone();
        let is_idle = self.pass.is_none();
        let mut plan = self.plan(reading).await?;
        let is_new = |step: &Step| running.get(&step.job) != Some(&attempt(step));
        let is_urgent = |step: &Step| is_new(step) && (is_idle || !step.is_bookkeeping());
        if plan.unhindered().any(is_urgent) {
            if self.end_pass().await {
                // What the pass was waiting for is taken up again by the new one.
                plan = self.plan(reading).await?;
            }
            self.say(remarks(&plan));
            self.start_pass(plan);
        } else if is_idle {
            self.say(remarks(&plan));
            let is_deferred = |step: &Step| step.hindrance == Some(Hindrance::Deferred);
            if !plan.steps.iter().any(is_deferred) && self.is_first_word_on(&plan) {
                let held_back = held_back(&plan);
                self.watcher.host.notice(Notice::PassEnded(plan.into(), held_back));
            }
        }
        Ok(())
    }

    fn is_first_word_on(&mut self, plan: &Plan) -> bool {
        let revision = plan.commit.as_ref().map(|commit| commit.id.clone());
        self.told_of.replace(revision.clone()) != Some(revision)
    }

    async fn plan(&mut self, reading: &Reading) -> Result<Plan, ReconcileError> {
        let (Watcher { client, permissions, vitals, .. }, intent) = (self.watcher, &reading.intent);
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
        self.shared.newest_record.store(newest, Ordering::Relaxed);
        let retry = if self.has_retried { Vec::new() } else { permissions.retry.clone() };
        // A watcher follows its branch wherever that goes, backwards too.
        let mut options =
            Permissions { retry, ..permissions.clone() }.options(intent, &observed, None)?;
        options.unattended_at = Some(Time::now());
        options.deferred = self.attempts.lock().deferred(intent, &observed);
        let mut plan = plan::make(intent, &observed, &options);

        let doubtful = plan.unhindered().filter(|step| may_undo_later_work(step, reading));
        let variables = plan.variables.iter().filter(|change| {
            let is_later =
                change.seen_record.as_ref().is_some_and(|it| it.index > reading.after_record);
            is_later && change.is_change() && change.hindrance.is_none()
        });
        let doubtful: Vec<_> =
            doubtful.map(|step| step.job.clone()).chain(variables.map(|it| it.name())).collect();
        if !doubtful.is_empty() {
            options.deferred.extend(doubtful);
            plan = plan::make(intent, &observed, &options);
            if std::mem::replace(&mut self.reread_for, newest) != newest {
                self.watcher.triggers.nudge().notify_one();
            }
        }
        crate::gitops::reconcile::variables::tend(&mut plan, client, &self.watcher.events).await?;
        vitals.update(|it| it.note_plan(intent.jobs.len(), &plan));
        Ok(plan)
    }

    fn start_pass(&mut self, whole: Plan) {
        let Watcher { client, host, limits, events, vitals, stop, .. } = self.watcher;
        self.has_retried = true;
        let mut plan = whole.clone();
        plan.steps.retain(|step| step.hindrance.is_none());
        let reported = plan.steps.iter().filter(|step| !step.is_bookkeeping());
        self.attempts.lock().running = reported.map(|it| (it.job.clone(), attempt(it))).collect();
        let is_news = self.is_first_word_on(&whole) || !plan.steps.iter().all(Step::is_bookkeeping);

        let interrupt = stop.child_token();
        let (attempts, events, vitals) = (self.attempts.clone(), events.clone(), vitals.clone());
        let (superseded, stop) = (interrupt.clone(), stop.clone());
        let note = move |event: Event| {
            let Event::Finished(report) = &event else { return events(event) };
            let job = report.job.clone();
            let is_cut_short =
                matches!(report.verdict, Verdict::Interrupted(_) | Verdict::Skipped { .. });
            if is_cut_short && superseded.is_cancelled() && !stop.is_cancelled() {
                return events(Event::Dropped(job));
            }
            vitals.update(|it| it.note_outcome(&report.verdict));
            let pause = attempts.lock().conclude(&job, &report.verdict);
            events(event);
            if let Some(pause) = pause {
                events(Event::Info(format!("{job}: next attempt in {}", Nanos::from(pause))));
            }
        };
        let waiter = Waiter::new(client.clone(), *limits, Arc::new(note), interrupt.clone());
        let (whole, host) = (Arc::new(whole), is_news.then(|| host.clone()));
        let task = tokio::spawn(async move {
            host.iter().for_each(|host| host.notice(Notice::PassBegan(whole.clone())));
            let mut reports = execute(&plan, &waiter, false).await;
            // Whatever went wrong, the next pass must not follow in the same instant.
            let went_badly = !reports.iter().all(|report| report.verdict.is_done());
            reports.extend(held_back(&whole));
            if let Some(host) = host {
                host.notice(Notice::PassEnded(whole, reports));
            }
            if went_badly {
                waiter.interrupt.run_until_cancelled(sleep(LEAST_PAUSE_BETWEEN_LOOKS)).await;
            }
        });
        self.pass = Some(Pass { interrupt, task });
    }

    /// Whether one was running.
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

    fn say(&mut self, remarks: Vec<Event>) {
        let before = std::mem::take(&mut self.said);
        for remark in remarks {
            let (Event::Info(text) | Event::Warning(text)) = &remark else { continue };
            if self.said.insert(text.clone()) && !before.contains(text) {
                if matches!(remark, Event::Warning(_)) {
                    self.watcher.host.notice(Notice::Trouble(text.clone()));
                }
                (self.watcher.events)(remark);
            }
        }
    }
}

/// A pipeline or another watcher may have applied a commit that the reading predates.
fn may_undo_later_work(step: &Step, reading: &Reading) -> bool {
    let is_later = |seen: &Record| {
        seen.index > reading.after_record
            && (seen.revision != step.record.revision || seen.revision.is_none())
    };
    step.cause == Cause::Source
        && (step.is_change() || step.submits())
        && step.seen_record.as_ref().is_some_and(is_later)
}

fn held_back(plan: &Plan) -> Vec<Report> {
    let report = |step: &Step| {
        let verdict = Verdict::Hindered(step.hindrance.clone()?);
        Some(Report { job: step.job.clone(), verdict, took: Nanos::ZERO })
    };
    plan.steps.iter().filter_map(report).collect()
}

/// What a plan has to say besides the steps that are carried out.
fn remarks(plan: &Plan) -> Vec<Event> {
    let held_back = plan.steps.iter().filter_map(|step| {
        let hindrance = step.hindrance.as_ref().filter(|it| **it != Hindrance::Deferred)?;
        let remedy =
            hindrance.remedy(&step.job).map(|remedy| format!("; {remedy}")).unwrap_or_default();
        Some(Event::Warning(format!("{} is left alone: {hindrance}{remedy}", step.job)))
    });
    let at = plan.commit.as_ref().map(|commit| format!(" at {}", short_id(&commit.id)));
    let in_sync =
        plan.steps.iter().all(Step::is_bookkeeping).then(|| {
            Event::Info(format!("in sync{}; watching for changes", at.unwrap_or_default()))
        });
    held_back.chain(plan.warnings.iter().cloned().map(Event::Warning)).chain(in_sync).collect()
}
