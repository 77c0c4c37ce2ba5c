//! Carries out one job's step. The record is written before the job, so that a crash at any point
//! leaves a job that has an owner.

use super::assess::{Goal, JobView, RolloutStatus};
use super::error::ReconcileError;
use super::event::RolloutResult;
use super::journal::Journal;
use super::records::{Applied, RecordStore};
use super::source_record::SourceClaim;
use super::stored_secrets::learn_job_secrets;
use super::wait::Waiter;
use crate::api::client::ClientError;
use crate::api::record::{Baseline, Commit, JobPhase, JobRecord, JobTransition, Record};
use crate::gitops::plan::{Action, Cause, JobChange, Risk, Step};
use crate::model::{Job, JobKey};

type StepResult<T = RolloutResult> = Result<T, ReconcileError>;

pub struct JobStep<'a> {
    pub step: &'a Step,
    pub change: &'a JobChange,
    pub waiter: &'a Waiter,
    pub source: &'a SourceClaim<'a>,
    pub journal: &'a Journal<'a>,
    pub commit: Option<&'a Commit>,
    pub detach: bool,
}

impl JobStep<'_> {
    fn key(&self) -> JobKey {
        JobKey::new(&self.step.key.namespace, &self.step.key.name)
    }

    fn store(&self) -> RecordStore<'_> {
        RecordStore(&self.waiter.client)
    }

    pub async fn run(&self) -> StepResult {
        let Self { step, change, waiter, .. } = *self;
        if let Some(record) = change.record.seen.as_deref().filter(|_| !step.is_bookkeeping()) {
            learn_job_secrets(&waiter.client, record, &waiter.events.redactor).await;
        }
        let record = self
            .store()
            .apply(change.record.seen.as_deref(), change.record.opening_as_slice())
            .await?;
        if matches!(step.action, Action::Adopt | Action::Release) {
            self.journal.note_write(step);
        }
        if step.action == Action::Verify {
            self.start_delayed().await;
        }
        match (step.action, record, &change.spec) {
            (Action::Verify, ..) if self.detach && !self.has_failed().await? => {
                Ok(RolloutResult::Detached)
            }
            (Action::Verify, ..) => Ok(waiter.wait_until(&self.key(), Goal::Healthy).await),
            (Action::Remove, Some(record), _) => self.remove(record).await,
            (Action::Await, Some(record), _) => Ok(self.wait_for_outcome(record).await),
            (Action::Adopt, Some(record), _) => Ok(match self.wait_for_outcome(record).await {
                RolloutResult::Done(_) => waiter.done("adopted as it is"),
                result => result,
            }),
            (_, Some(record), Some(spec)) if step.submits() => self.submit(record, spec).await,
            _ => Ok(waiter.done("released, and left running")),
        }
    }

    /// A new version with the same tasks leaves a restart delay running. The wait that follows reports
    /// what comes of this, so a failure here is only a warning.
    async fn start_delayed(&self) {
        let (waiter, key) = (self.waiter, self.key());
        if self.step.cause != Cause::Retry
            || self.change.spec.as_ref().is_some_and(|it| it.kind().is_batch())
        {
            return;
        }
        let start =
            async { waiter.start_delayed(&key, &JobView::read(&waiter.client, &key).await?).await };
        if let Err(error) = start.await {
            waiter.events.warn(format!(
                "{key} may still wait for a delay to pass before it starts: {error}"
            ));
        }
    }

    /// Seeing that needs no wait, so a detached run reports it too.
    async fn has_failed(&self) -> StepResult<bool> {
        let view = JobView::read(&self.waiter.client, &self.key()).await?;
        Ok(matches!(view.rollout_status(&Goal::Healthy), RolloutStatus::Failed { .. }))
    }

    async fn submit(&self, claim: JobRecord, spec: &Job) -> StepResult {
        let Self { step, change, waiter, .. } = *self;
        let index = match change.changes_type {
            true => match self.clear_old_type(&claim).await? {
                Ok(index) => index,
                Err(unfinished) => return Ok(unfinished),
            },
            false => step.seen_index,
        };
        let write =
            waiter.client.register(spec, change.source.as_ref(), index, change.forces_version);
        let stored = self.source.write_if_current(&claim, JobTransition::Withdraw, write).await?;
        self.journal.note_write(step);
        // The newest commit has no part in a version that only puts an earlier one back.
        let undid_drift = step.cause == Cause::Drift;
        let earlier = claim.history.last().filter(|_| undid_drift).map(|it| &it.commit);
        let submitted = JobTransition::Submitted {
            spec_hash: claim.attempt.spec_hash.clone(),
            baseline: Baseline::of(&stored, &claim.attempt.autoscaled),
            commit: earlier.or(self.commit).cloned(),
            undid_drift,
        };
        let hash = claim.attempt.spec_hash.clone();
        match self.store().apply_to_latest(&claim.location(), Some(claim), submitted).await? {
            Applied::Yes(Some(record)) => {
                self.start_delayed().await;
                let is_same =
                    step.action == Action::Resubmit && stored.job_modify_index() == step.seen_index;
                Ok(match self.wait_for_outcome(record).await {
                    RolloutResult::Done(state) if is_same => {
                        waiter.done(format!("unchanged, and {state}"))
                    }
                    result => result,
                })
            }
            // Another run of the same spec has recorded this version.
            Applied::No(Some(record))
                if record.attempt.spec_hash == hash
                    && record.attempt.baseline.job_index == stored.job_modify_index()
                    && !record.attempt.is_in_flight() =>
            {
                Ok(self.wait_for_outcome(record).await)
            }
            // A later commit has dropped the job while this write was on its way.
            Applied::No(Some(record))
                if !record.is_owned() || record.attempt.phase == JobPhase::Removing =>
            {
                self.stop_if_at(stored.job_modify_index()).await?;
                Ok(RolloutResult::Superseded)
            }
            _ => Ok(RolloutResult::Outdated),
        }
    }

    /// Stops the job that has this one's ID and another type. Returns the index to register at, or how the
    /// wait for the stop has ended.
    async fn clear_old_type(&self, claim: &JobRecord) -> StepResult<Result<u64, RolloutResult>> {
        let (waiter, key) = (self.waiter, self.key());
        self.source
            .write_if_current(claim, JobTransition::Withdraw, self.stop_if_at(self.step.seen_index))
            .await?;
        let result = waiter.wait_until(&key, Goal::Stopped).await;
        if !result.is_done() {
            // Otherwise a batch job that was never submitted would count as one that may have run.
            self.store().apply(Some(claim), &[JobTransition::Withdraw]).await?;
            return Ok(Err(result));
        }
        self.source
            .write_if_current(claim, JobTransition::Withdraw, waiter.client.forget_stopped(&key))
            .await
            .map(Ok)
    }

    async fn wait_for_outcome(&self, record: JobRecord) -> RolloutResult {
        match record.attempt.phase {
            JobPhase::Succeeded if record.attempt.runs_once => self.waiter.done("unchanged"),
            _ if self.detach => RolloutResult::Detached,
            _ => {
                let index = record.attempt.baseline.job_index;
                let result = self.waiter.wait_for_rollout(&self.key(), index, Some(record)).await;
                self.journal.note_outcome(self.step, &result);
                result
            }
        }
    }

    /// Stopping has no compare-and-set, so this reads the job first. Returns the version that it
    /// stopped, if the job was still running.
    async fn stop_if_at(&self, index: u64) -> Result<Option<u64>, ClientError> {
        let (client, key) = (&self.waiter.client, self.key());
        match client.job(&key).await? {
            Some(job) if job.is_stopped() => Ok(None),
            Some(job) if job.job_modify_index() != index => Err(ClientError::Conflict),
            Some(job) => client.stop(&key).await.map(|()| Some(job.version())),
            None => Ok(None),
        }
    }

    async fn remove(&self, claim: JobRecord) -> StepResult {
        let (waiter, key) = (self.waiter, self.key());
        let stop = self.stop_if_at(self.step.seen_index);
        let stopped = self.source.write_if_current(&claim, JobTransition::Withdraw, stop).await?;
        if let Some(version) = stopped
            && self.take_back_late_stop(version).await?
        {
            return Ok(RolloutResult::Superseded);
        }
        self.journal.note_write(self.step);
        let mut result = match self.detach {
            true => RolloutResult::Detached,
            false => waiter.wait_until(&key, Goal::Stopped).await,
        };
        if self.change.stops_launches && result.is_done() {
            result = self.stop_launches().await?.unwrap_or(result);
        }
        if matches!(result, RolloutResult::Done(_) | RolloutResult::Detached) {
            // This comes last, since it cannot be taken back, and only if the plan has said so.
            if self.change.risks.contains(&Risk::DeletesStickyData) {
                waiter.client.delete_sticky_data(&key).await?;
                if !self.detach {
                    result = waiter.done("stopped, and its sticky data is deleted");
                }
            }
            waiter.record_outcome(claim, JobTransition::FinishRemoval).await;
        }
        Ok(result)
    }

    /// They are listed once their parent has stopped, so that none is missed. Returns the result of one
    /// that did not stop.
    async fn stop_launches(&self) -> StepResult<Option<RolloutResult>> {
        let (waiter, key) = (self.waiter, self.key());
        let mut launches = waiter.client.jobs().await?;
        launches.retain(|it| {
            (&it.namespace, &it.parent_id) == (&key.namespace, &key.id)
                && (it.status != "dead" || it.running() > 0)
        });
        for launch in &launches {
            waiter.client.stop(&launch.key()).await?;
        }
        for launch in &launches {
            let result = waiter
                .on_behalf_of(self.step.key.clone())
                .wait_until(&launch.key(), Goal::Stopped)
                .await;
            if !result.is_done() {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// A later commit may have brought the job back between the read and the stop. Returns whether
    /// it has, and then starts the job again. A batch job is left stopped, or it would run twice.
    async fn take_back_late_stop(&self, read_version: u64) -> StepResult<bool> {
        let (client, key) = (&self.waiter.client, self.key());
        let is_wanted = |it: &JobRecord| it.is_owned() && it.attempt.phase != JobPhase::Removing;
        let Some(record) = self.store().get(&key).await?.filter(is_wanted) else {
            return Ok(false);
        };
        let stopped = client.job(&key).await?.filter(|job| job.is_stopped());
        if let Some(version) = stopped.map(|job| job.version()).filter(|it| *it > read_version)
            && !record.attempt.runs_once
        {
            client.revert(&key, version, version - 1).await?;
        }
        Ok(true)
    }
}
