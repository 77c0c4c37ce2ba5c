//! Waits for one job to reach a goal. Every wait here says what it is for, and has a deadline.

use std::time::Duration;

use tokio::time::Instant;

use super::assess::{Goal, JobView, RolloutStatus};
use super::event::{Progress, RolloutFailure, RolloutResult};
use super::health::{Health, HealthFacts};
use super::records::RecordStore;
use super::stored_secrets::{FailingTasks, learn_task_inputs, learn_variable_secrets};
use super::wait::{OUTAGE_TIMEOUT, Waiter};
use crate::api::client::{Changes, ClientError};
use crate::api::record::{JobRecord, JobTransition, Record};
use crate::gitops::plan::shell_quote;
use crate::model::{
    Allocation, Deployment, DeploymentStatus, JobKey, Redacted, TaskEventKind, Time,
};

/// A pull's progress is not part of the cluster's state, so no blocking query reports a change in
/// it.
const PULL_REFRESH: Duration = Duration::from_millis(200);
/// How long a job that runs and is not healthy is given to recover, when something comes after it.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_REFRESH: Duration = Duration::from_secs(1);
const LOG_TIMEOUT: Duration = Duration::from_secs(5);
const LOG_LINES: usize = 10;
const LOG_BYTES: usize = 4096;

impl Waiter {
    /// Waits until the job reaches the goal or fails. After a failure, it also follows the
    /// automatic revert if there is one.
    pub async fn wait_until(&self, job: &JobKey, goal: Goal) -> RolloutResult {
        let mut failed_rollout = None;
        let is_own_rollout = !matches!(goal, Goal::Healthy);
        let mut result = self.watch(job, goal, &mut failed_rollout).await;
        let failed_rollout = failed_rollout.filter(|_| is_own_rollout);
        if let (RolloutResult::Failed(failure), Some(rollout)) = (&mut result, failed_rollout) {
            failure.revert = self.follow_revert(job, rollout, failure).await;
        }
        result
    }

    /// Waits for the version with this `JobModifyIndex`. If `record` is about that version, the
    /// outcome is written to it.
    pub(super) async fn wait_for_rollout(
        &self,
        key: &JobKey,
        job_index: u64,
        record: Option<JobRecord>,
    ) -> RolloutResult {
        let result = self.wait_until(key, Goal::Version(job_index)).await;
        let outcome = match &result {
            RolloutResult::Done(_) => JobTransition::Succeeded { job_index },
            RolloutResult::Failed(failure) => {
                let (reason, transient) =
                    (self.events.redactor.redact_for_record(&failure.cause), failure.transient);
                JobTransition::Failed { job_index, reason, transient }
            }
            _ => return result,
        };
        if let Some(record) = record {
            self.record_outcome(record, outcome).await;
        }
        result
    }

    /// A failure to write is only a warning, because it does not change the outcome that was seen.
    pub(super) async fn record_outcome(&self, record: JobRecord, outcome: JobTransition) {
        let (store, job) = (RecordStore(&self.client), record.job.clone());
        if let Err(error) = store.apply_to_latest(&record.location(), Some(record), outcome).await {
            self.events.warn(format!(
                "the outcome of {job} was not recorded, so the next run looks at it again: {error}"
            ));
        }
    }

    async fn watch(
        &self,
        job: &JobKey,
        goal: Goal,
        failed_rollout: &mut Option<Deployment>,
    ) -> RolloutResult {
        let watch = JobWait {
            waiter: self,
            job,
            changes: self.client.changes_of(job),
            shown: None,
            counts_bytes: true,
        };
        self.with_timeout(async move |waiting_for| {
            watch.run(&goal, waiting_for, failed_rollout).await
        })
        .await
    }

    /// Fails the deployment in the cluster too, so that a rollout that was reported as failed does
    /// not carry on unseen, and then waits for the revert. A rollout whose cause is transient and
    /// that does not revert itself is left to recover.
    async fn follow_revert(
        &self,
        job: &JobKey,
        rollout: Deployment,
        failure: &RolloutFailure,
    ) -> Option<RolloutResult> {
        if rollout.is_active() && (rollout.auto_reverts() || !failure.transient) {
            match self.client.fail(&rollout).await {
                // A rejection means that the deployment has ended by itself meanwhile.
                Ok(()) | Err(ClientError::Rejected(_)) => {}
                Err(error) => {
                    return rollout.auto_reverts().then(|| self.error(error));
                }
            }
        }
        if !rollout.auto_reverts() {
            return None;
        }
        let mut revert = None;
        let ended = self.with_timeout(async |waiting_for| {
            "waiting for the cluster to end the rollout".clone_into(waiting_for);
            let mut changes = self.client.changes_of(job);
            loop {
                changes.next().await;
                let Ok(view) = JobView::read(&self.client, job).await else { continue };
                let now = view.deployments.iter().find(|it| it.id == rollout.id);
                let is_reverted = now.is_some_and(Deployment::is_reverting);
                let index = view
                    .job
                    .map(|job| job.job_modify_index())
                    .filter(|&it| it != rollout.job_spec_modify_index);
                if now.is_none_or(|it| it.status != DeploymentStatus::Running)
                    && (!is_reverted || index.is_some())
                {
                    revert = index.filter(|_| is_reverted);
                    return self.done("ended");
                }
            }
        });
        let ended = ended.await;
        if !ended.is_done() {
            return Some(ended);
        }
        let goal = Goal::Version(revert?);
        self.events.warn(format!("{job} failed, and is being reverted: {}", failure.cause));
        Some(self.watch(job, goal, &mut None).await)
    }

    /// Adds to `cause` which pull or check was in the way. Nomad says only that `healthy_deadline`
    /// has passed.
    async fn explain_missed_deadline(&self, cause: String, alloc: &Allocation) -> String {
        if !alloc.missed_healthy_deadline() || alloc.explains_missed_deadline() {
            return cause;
        }
        let unstarted = alloc.task_states.values().filter(|task| task.started_at.is_none());
        let mut events = unstarted.flat_map(|task| &task.events);
        if let Some(last) = events.rfind(|event| event.kind == TaskEventKind::Driver) {
            return format!("{cause}; it was {}", last.display_message);
        }
        match tokio::time::timeout(LOG_TIMEOUT, self.client.failing_check(alloc)).await {
            Ok(Ok(Some(check))) => format!("{cause}; {check}"),
            _ => cause,
        }
    }

    /// The last lines of stdout and stderr of the allocation's failing task.
    pub(super) async fn logs_of(&self, alloc: &Allocation) -> Vec<(&'static str, Vec<Redacted>)> {
        let mut logs = Vec::new();
        let Some((task, _)) = alloc.failing_task().filter(|(_, task)| task.started_at.is_some())
        else {
            return logs;
        };
        let redactor = &self.events.redactor;
        let learned =
            tokio::time::timeout(LOG_TIMEOUT, learn_task_inputs(&self.client, alloc, redactor));
        let is_maskable = learned.await == Ok(true);
        for (name, stderr) in [("stdout", false), ("stderr", true)] {
            let read =
                tokio::time::timeout(LOG_TIMEOUT, self.client.end_of_log(alloc, task, stderr));
            let mut lines = match read.await {
        Ok(Ok(text)) if text.is_empty() => continue,
        Ok(Ok(text)) if is_maskable => redactor.redact_tail(&text, LOG_BYTES),
        Ok(Ok(_)) => vec![self.redact(format!(
            "(not shown, because the task has secrets that are not known here; see `trueup logs {} --alloc {}{}`)",
            shell_quote(&JobKey::new(&alloc.namespace, &alloc.job_id).to_string()),
            crate::model::short_id(&alloc.id), if stderr { " --stderr" } else { "" }
        ))],
        Ok(Err(error)) => vec![self.redact(format!("(not available: {error})"))],
        Err(_) => vec![self.redact("(not available: no answer in time)")],
    };
            logs.push((name, lines.split_off(lines.len().saturating_sub(LOG_LINES))));
        }
        logs
    }
}

/// The state of one wait for one job.
struct JobWait<'a> {
    waiter: &'a Waiter,
    job: &'a JobKey,
    changes: Changes,
    shown: Option<Progress>,
    /// It is cleared once the target turns out not to report the progress of pulls.
    counts_bytes: bool,
}

/// A time limit on a bad condition. It starts when the condition is first seen.
#[derive(Default)]
struct Deadline(Option<(Instant, Time)>);

impl Deadline {
    /// Returns the deadline on the monotonic clock and on the wall clock, or `None` once it has
    /// passed.
    fn left(&mut self, limit: Duration) -> Option<(Instant, Time)> {
        let ends =
            *self.0.get_or_insert_with(|| (Instant::now() + limit, Time::now() + limit.into()));
        (Instant::now() < ends.0).then_some(ends)
    }
}

impl JobWait<'_> {
    async fn run(
        mut self,
        goal: &Goal,
        waiting_for: &mut String,
        failed_rollout: &mut Option<Deployment>,
    ) -> RolloutResult {
        let (mut outage, mut placement, mut placed) = (Deadline::default(), Deadline::default(), 0);
        let (mut recovery, mut failing) = (Deadline::default(), FailingTasks::default());
        loop {
            let mut view = match JobView::read(&self.waiter.client, self.job).await {
                Ok(view) => view,
                Err(error @ ClientError::Unreachable { .. }) => {
                    let Some(ends) = outage.left(OUTAGE_TIMEOUT) else {
                        return self.waiter.error(error);
                    };
                    self.wait_for_change(Progress::new(error.to_string()), ends, waiting_for).await;
                    continue;
                }
                Err(error) => return self.waiter.error(error),
            };
            outage = Deadline::default();
            failing
                .prepare(&self.waiter.client, &mut view.allocations, &self.waiter.events.redactor)
                .await;
            let newest = view.allocations.iter().map(|alloc| alloc.create_index).max().unwrap_or(0);
            if newest > std::mem::replace(&mut placed, newest) {
                placement = Deadline::default();
            }
            match view.rollout_status(goal) {
                RolloutStatus::Reached(state) if matches!(goal, Goal::Healthy) => {
                    if let Some(result) =
                        self.confirm_health(&view, state, &mut recovery, waiting_for).await
                    {
                        return result;
                    }
                }
                RolloutStatus::Reached(state) => return self.waiter.done(state),
                RolloutStatus::AwaitsPromotion => return RolloutResult::AwaitsPromotion,
                RolloutStatus::Superseded => return RolloutResult::Superseded,
                RolloutStatus::Failed { cause, alloc, transient, rollout } => {
                    *failed_rollout = rollout.cloned();
                    // Another run may have written a secret since this one read its source.
                    learn_variable_secrets(&self.waiter.client, &self.waiter.events.redactor).await;
                    // A job that is only looked at may have started long ago, with secrets that
                    // are no longer known. Its log is left out.
                    let (cause, logs) = match alloc.filter(|_| !matches!(goal, Goal::Healthy)) {
                        Some(alloc) => (
                            self.waiter.explain_missed_deadline(cause, alloc).await,
                            self.waiter.logs_of(alloc).await,
                        ),
                        None => (cause, Vec::new()),
                    };
                    return RolloutResult::Failed(Box::new(RolloutFailure {
                        cause: self.waiter.events.redactor.redact_excerpt(&cause),
                        summary: alloc.and_then(Allocation::failure_summary),
                        transient,
                        logs,
                        revert: None,
                    }));
                }
                RolloutStatus::Unplaced(why) => {
                    let Some(ends) = placement.left(self.waiter.placement_timeout) else {
                        return RolloutResult::Unplaced(self.waiter.redact(why));
                    };
                    let progress =
                        Progress { detail: Some(why), ..Progress::new("waiting for a node") };
                    self.wait_for_change(progress, ends, waiting_for).await;
                }
                RolloutStatus::Working(mut progress) => {
                    let delay = view
                        .next_attempt(Time::now())
                        .map(|at| at - Time::now())
                        .filter(|it| it.to_std() > RECOVERY_TIMEOUT);
                    if let Some(delay) = delay {
                        let why = progress.detail.map(|it| it + "; ").unwrap_or_default();
                        progress.detail =
                            Some(format!("{why}the next attempt is in {}", delay.whole_seconds()));
                        // A job that is only looked at is not waited for through a long delay.
                        if matches!(goal, Goal::Healthy) {
                            let cause = self
                                .waiter
                                .events
                                .redactor
                                .redact_excerpt(&progress.detail.unwrap_or_default());
                            return RolloutResult::Failed(Box::new(RolloutFailure {
                                cause,
                                transient: true,
                                ..RolloutFailure::default()
                            }));
                        }
                    }
                    self.work(progress, &view, waiting_for).await
                }
            }
        }
    }

    /// That every allocation runs is not enough, because one may be in a crash loop or fail its checks.
    /// Returns `None` after a pause if the job may still recover.
    async fn confirm_health(
        &mut self,
        view: &JobView,
        state: String,
        recovery: &mut Deadline,
        waiting_for: &mut String,
    ) -> Option<RolloutResult> {
        let Waiter { client, events, .. } = self.waiter;
        let judgement = HealthFacts::with_checks(client, view.clone()).await.judge(Time::now());
        if !judgement.health.is_bad() && judgement.health != Health::Unknown {
            return Some(self.waiter.done(state));
        }
        // Its messages are left out, because it may have started with secrets that are no longer known.
        let why = judgement.trouble.map(|it| it.summary()).or(judgement.why).unwrap_or_default();
        let settling =
            judgement.settles_at.map_or(Duration::ZERO, |at| (at - Time::now()).to_std());
        let Some((until, at)) = recovery.left(settling + RECOVERY_TIMEOUT) else {
            let failure = RolloutFailure {
                cause: events.redactor.redact(why),
                transient: true,
                ..RolloutFailure::default()
            };
            return Some(RolloutResult::Failed(Box::new(failure)));
        };
        let progress = Progress { detail: Some(why), ..Progress::new(judgement.health.as_str()) };
        self.wait_for_change(
            progress,
            (until.min(Instant::now() + HEALTH_REFRESH), at),
            waiting_for,
        )
        .await;
        None
    }

    fn show(&mut self, progress: Progress, waiting_for: &mut String) {
        if self.shown.as_ref() != Some(&progress) {
            *waiting_for = progress.reason();
            self.waiter.show(self.job, self.shown.insert(progress).clone());
        }
    }

    async fn wait_for_change(
        &mut self,
        progress: Progress,
        (until, at): (Instant, Time),
        waiting_for: &mut String,
    ) {
        self.show(Progress { gives_up_at: Some(at), ..progress }, waiting_for);
        let _ = tokio::time::timeout_at(until, self.changes.next()).await;
    }

    /// Shows progress until something changes. While an image or an artifact is pulled, its bytes are shown
    /// instead of the rollout's count.
    async fn work(&mut self, progress: Progress, view: &JobView, waiting_for: &mut String) {
        while self.counts_bytes && view.may_be_pulling() {
            let pulls = self.waiter.client.pulls().await;
            self.counts_bytes = !matches!(pulls, Ok(None));
            let pulling = view.pull_progress(&pulls.ok().flatten().unwrap_or_default());
            self.show(pulling.unwrap_or_else(|| progress.clone()), waiting_for);
            if tokio::time::timeout(PULL_REFRESH, self.changes.next()).await.is_ok() {
                return;
            }
        }
        self.show(progress, waiting_for);
        self.changes.next().await;
    }
}
