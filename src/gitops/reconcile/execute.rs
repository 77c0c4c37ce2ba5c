//! Carries out a plan, and makes no choices of its own. Steps run concurrently unless one waits for
//! another.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Event, Goal, Progress, RecordStore, Report, RolloutResult, Waiter};
use crate::api::client::{ClientError, ClientResult};
use crate::api::record::{Commit, JobPhase, JobRecord};
use crate::gitops::plan::{Action, Cause, Plan, Step};
use crate::model::JobKey;

/// How long another run may take between writing its record and submitting its job.
const CONCURRENT_SUBMIT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// Publishes whether a step has succeeded, once it has ended.
type Completion = watch::Sender<Option<bool>>;

/// With `detach`, only steps that others come after are waited for.
pub async fn execute(plan: &Plan, waiter: &Waiter, detach: bool) -> Vec<Report> {
    let completions: BTreeMap<&JobKey, Completion> =
        plan.steps.iter().map(|step| (&step.job, Completion::new(None))).collect();
    let runs = plan.steps.iter().map(|step| async {
        let detach = detach && !plan.unblocked().any(|other| other.waits_for.contains(&step.job));
        let run = StepRun {
            step,
            waiter,
            records: RecordStore(&waiter.client),
            commit: plan.commit.as_ref(),
            detach,
        };
        let not_started = run.wait_for_dependencies(&completions).await;
        let started = Instant::now();
        let result = match not_started {
            Some(result) => result,
            None => run.act().await.unwrap_or_else(|error| match error {
                ClientError::Conflict => RolloutResult::Superseded,
                error => RolloutResult::Error(error),
            }),
        };
        completions[&step.job].send_replace(Some(result.is_done()));
        let is_bookkeeping = step.is_bookkeeping() && result.is_done();
        let report = (!is_bookkeeping).then(|| Report {
            job: step.job.clone(),
            result,
            took: started.elapsed().into(),
        });
        report.inspect(|report| (waiter.events)(Event::Finished(report.clone())))
    });
    let jobs = async { join_all(runs).await.into_iter().flatten().collect() };
    super::variables::apply_around(plan, &waiter.client, &waiter.events, jobs).await
}

struct StepRun<'a> {
    step: &'a Step,
    waiter: &'a Waiter,
    records: RecordStore<'a>,
    commit: Option<&'a Commit>,
    detach: bool,
}

impl StepRun<'_> {
    /// Waits for the steps that this one comes after. Returns a result if this step must not start.
    async fn wait_for_dependencies(
        &self,
        completions: &BTreeMap<&JobKey, Completion>,
    ) -> Option<RolloutResult> {
        if let Some(reason) = &self.step.blocked_by {
            return Some(RolloutResult::Blocked(reason.clone()));
        }
        for (earlier, completion) in
            self.step.waits_for.iter().filter_map(|job| completions.get_key_value(job))
        {
            self.waiter.show(&self.step.job, Progress::new(format!("waiting for {earlier}")));
            // This wait needs no timeout, because the earlier step has one and always ends.
            let succeeded = completion
                .subscribe()
                .wait_for(Option::is_some)
                .await
                .is_ok_and(|it| *it == Some(true));
            if !succeeded {
                return Some(RolloutResult::Skipped { after: (*earlier).clone() });
            }
        }
        self.waiter.reason_to_stop()
    }

    async fn act(&self) -> ClientResult<RolloutResult> {
        let Step { job, action, cause, .. } = self.step;
        let mut record = self.step.record.clone();
        if !self.step.is_bookkeeping() {
            let (job, revision) = (job.clone(), record.revision.clone());
            (self.waiter.events)(Event::Acting { job, action: *action, cause: *cause, revision });
        }
        let done = |what: &str| Ok(RolloutResult::Done(what.to_owned()));
        match action {
            Action::UpdateRecord | Action::Adopt => {
                self.records.put(&mut record).await.and(done("adopted as it is"))
            }
            Action::DeleteRecord | Action::Release => {
                self.records.delete(&record).await.and(done("released, and left running"))
            }
            Action::Remove => self.remove(record).await,
            Action::Await => {
                self.record_submission(&mut record).await?;
                self.wait_for_rollout(record).await
            }
            Action::Create | Action::Update | Action::Resubmit => {
                match self.submit(&mut record).await {
                    Ok(()) => self.wait_for_rollout(record).await,
                    Err(ClientError::Conflict) if !self.detach => {
                        Ok(self.join_concurrent_run().await)
                    }
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// The record is written first, so that a crash at any point leaves a job that has an owner.
    async fn submit(&self, record: &mut JobRecord) -> ClientResult<()> {
        let Some(spec) = &self.step.spec else { return Ok(()) };
        self.records.put(record).await?;
        let stored = self
            .waiter
            .client
            .register(spec, self.step.seen_index, self.step.cause == Cause::Retry)
            .await;
        if let Err(ClientError::Conflict | ClientError::Rejected(_) | ClientError::Denied { .. }) =
            stored
        {
            self.undo_record(record).await?;
        }
        record.add_submission(&stored?, self.commit);
        let before = self.step.seen_record.as_ref();
        let already_succeeded = before
            .is_some_and(|it| it.job_index == record.job_index && it.phase == JobPhase::Succeeded);
        record.phase = if already_succeeded { JobPhase::Succeeded } else { JobPhase::Rolling };
        self.records.put(record).await
    }

    /// Makes the write that a run missed if it died just after submitting the job. The wait may
    /// end with no outcome to record, and the job must not look unsubmitted until then.
    async fn record_submission(&self, record: &mut JobRecord) -> ClientResult<()> {
        if self.step.seen_record.as_ref().is_none_or(|seen| seen.phase != JobPhase::Submitting) {
            return Ok(());
        }
        match self.records.put(record).await {
            // That run was only slow, and has made the write itself.
            Err(ClientError::Conflict) => Ok(()),
            written => written,
        }
    }

    /// A pipeline and a watcher often submit the same commit at the same moment. The slower one
    /// then waits for the other's rollout.
    async fn join_concurrent_run(&self) -> RolloutResult {
        let (job, ours) = (&self.step.job, &self.step.record);
        let is_alike = |it: &JobRecord| it.owner == ours.owner && it.spec_hash == ours.spec_hash;
        let submitted = async {
            let mut changes = self.waiter.client.changes_anywhere(JobRecord::PATH_PREFIX);
            loop {
                let theirs = self.records.get(job).await.ok()?.filter(is_alike)?;
                match theirs.phase {
                    JobPhase::Submitting => changes.next().await,
                    JobPhase::Rolling | JobPhase::Succeeded | JobPhase::Failed { .. } => {
                        return Some(theirs.job_index);
                    }
                    _ => return None,
                }
            }
        };
        match tokio::time::timeout(CONCURRENT_SUBMIT_TIMEOUT, submitted).await {
            Ok(Some(index)) => self.waiter.wait_until(job, Goal::Version(index)).await,
            _ => RolloutResult::Superseded,
        }
    }

    /// Puts the record back as it was, because the job that it claims was not written.
    async fn undo_record(&self, claim: &JobRecord) -> ClientResult<()> {
        match &self.step.seen_record {
            Some(before) => {
                self.records.put(&mut JobRecord { index: claim.index, ..before.clone() }).await
            }
            None => self.records.delete(claim).await,
        }
    }

    async fn wait_for_rollout(&self, record: JobRecord) -> ClientResult<RolloutResult> {
        if record.phase == JobPhase::Succeeded {
            return Ok(RolloutResult::Done("unchanged".to_owned()));
        }
        if self.detach {
            return Ok(RolloutResult::Detached);
        }
        Ok(self.waiter.wait_for_rollout(&self.step.job, record.job_index, Some(record)).await)
    }

    async fn remove(&self, mut record: JobRecord) -> ClientResult<RolloutResult> {
        // Stopping has no compare-and-set. This write proves that the job is still ours, and the
        // read that it is still the version which the plan showed.
        self.records.put(&mut record).await?;
        match self.waiter.client.job(&record.job).await? {
            Some(job) if job.job_modify_index() != self.step.seen_index => {
                self.undo_record(&record).await?;
                return Ok(RolloutResult::Superseded);
            }
            Some(job) if !job.is_stopped() => self.waiter.client.stop(&record.job).await?,
            _ => {}
        }
        let result = match self.detach {
            true => RolloutResult::Detached,
            false => self.waiter.wait_until(&record.job, Goal::Stopped).await,
        };
        if matches!(result, RolloutResult::Done(_) | RolloutResult::Detached) {
            self.waiter.record_outcome(JobRecord { phase: JobPhase::Removed, ..record }).await;
        }
        Ok(result)
    }
}
