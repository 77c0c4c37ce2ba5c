//! The operations that a user runs on one job by hand. They wait for the outcome as `apply` does.

use super::assess::{Goal, JobView};
use super::error::{ReconcileError, Refusal};
use super::event::RolloutResult;
use super::observe::Observer;
use super::records::{Applied, RecordStore};
use super::stored_secrets::{learn_job_secrets, learn_variable_secrets};
use super::wait::Waiter;
use crate::api::DispatchRequest;
use crate::api::client::{Client, ClientError};
use crate::api::record::{JobRecord, JobTransition, Record, SourceRecord, SourceTransition};
use crate::gitops::plan::{Intent, JobState, WantedJob, may_use};
use crate::model::{Allocation, Job, JobKey, ResourceKey, ResourceKind};

pub(super) type OperationResult<T = RolloutResult> = Result<T, ReconcileError>;

impl Waiter {
    /// Reads the job and its record. These commands read no source, so this also learns the job's
    /// secrets from the cluster.
    pub(super) async fn current(
        &self,
        key: &JobKey,
    ) -> OperationResult<(Job, JobView, Option<JobRecord>)> {
        let (client, redactor) = (&self.client, &self.events.redactor);
        let view = JobView::read(client, key).await?;
        let job = view.job.clone().ok_or_else(|| Refusal::NoJob(key.clone()))?;
        redactor.learn(|secrets| {
            secrets.learn_from(&job);
            secrets.keep_visible([&*key.id, &*key.namespace]);
        });
        learn_variable_secrets(client, redactor).await;
        let record = match RecordStore(client).get(key).await {
            // A token that may only restart or dispatch jobs has no rights on records.
            Err(ReconcileError::Client(ClientError::Denied { .. }))
                if !job.kind().is_batch() || job.is_launcher() =>
            {
                None
            }
            read => read?.filter(JobRecord::is_owned),
        };
        if let Some(record) = &record {
            learn_job_secrets(client, record, redactor).await;
        }
        Ok((job, view, record))
    }

    pub async fn promote(&self, key: &JobKey) -> OperationResult {
        let (job, view, record) = self.current(key).await?;
        let index = job.job_modify_index();
        let gated = view.rollout_of(index).filter(|it| it.is_active() && it.awaits_promotion());
        match gated {
            None => return Err(Refusal::NoCanaries(key.clone()).into()),
            Some(rollout) if !rollout.canaries_are_ready() => {
                return Err(Refusal::CanariesNotReady(key.clone()).into());
            }
            Some(rollout) => self.client.promote(rollout).await?,
        }
        Ok(self.wait_for_rollout(key, index, record).await)
    }

    /// Without `to`, goes back to the newest stable version that differs from the current one.
    pub async fn roll_back(&self, key: &JobKey, to: Option<u64>) -> OperationResult {
        self.current(key).await?;
        let mut versions = self.client.versions(key).await?;
        versions.iter_mut().for_each(Job::canonicalize);
        let (current, earlier) =
            versions.split_first().ok_or_else(|| Refusal::NoJob(key.clone()))?;
        let job = key.clone();
        let to_version = match to {
            Some(number) if number == current.version() => {
                Err(Refusal::AtVersionAlready(job, number))
            }
            Some(number) => earlier
                .iter()
                .find(|it| it.version() == number)
                .ok_or(Refusal::NoSuchVersion(job, number)),
            None => earlier
                .iter()
                .find(|it| is_way_back(it, current))
                .ok_or(Refusal::NoStableVersion(job)),
        };
        let to_version = match to_version? {
            earlier if earlier.has_type_of(current) => earlier.version(),
            earlier => return Err(Refusal::OtherType(key.clone(), earlier.version()).into()),
        };
        // The hold is written first, or a watcher would take the rollback for drift and undo it.
        let held = transition(&self.client, key, JobTransition::RollBack { to_version }).await?;
        let reverted = self.client.revert(key, current.version(), to_version).await;
        if let (Err(ClientError::Rejected(_) | ClientError::Denied { .. }), Some(held)) =
            (&reverted, held)
        {
            RecordStore(&self.client).apply(Some(&held), &[JobTransition::Withdraw]).await?;
        }
        Ok(self.wait_until(key, Goal::Version(reverted?.job_modify_index)).await)
    }

    /// Launches the job, and returns what ran and how that ended.
    pub async fn run(
        &self,
        key: &JobKey,
        request: &DispatchRequest,
    ) -> OperationResult<(JobKey, RolloutResult)> {
        let (job, view, _) = self.current(key).await?;
        let takes_arguments = job.parameterized_job.is_some() && !job.dispatched;
        let refuse = |refusal: fn(JobKey) -> Refusal| Err(refusal(key.clone()).into());
        if !job.kind().is_batch() {
            return Err(Refusal::NotBatch(key.clone(), job.kind()).into());
        } else if job.is_stopped() {
            return refuse(Refusal::Stopped);
        } else if !takes_arguments && (request.payload.is_some() || !request.meta.is_empty()) {
            return refuse(Refusal::NotParameterized);
        } else if job.is_launcher() {
            let child = match takes_arguments {
                true => self.client.dispatch(key, request).await?,
                false => self.client.force_periodic(key).await?,
            };
            let launched = self.client.job(&child).await?;
            let index = launched.ok_or_else(|| Refusal::NoJob(child.clone()))?.job_modify_index();
            return Ok((child.clone(), self.wait_until(&child, Goal::Version(index)).await));
        } else if view.allocations.iter().any(Allocation::is_live) {
            return refuse(Refusal::AlreadyRunning);
        }
        let from_index = job.job_modify_index();
        let to_index = self.client.register_again(key, from_index).await?.job_modify_index();
        let record =
            transition(&self.client, key, JobTransition::RanAgain { from_index, to_index });
        Ok((key.clone(), self.wait_for_rollout(key, to_index, record.await?).await))
    }

    /// Runs a batch job that the cluster has collected. `wanted` must have the record's spec.
    pub async fn run_collected(&self, record: &JobRecord, wanted: &WantedJob) -> OperationResult {
        let key = &record.job;
        learn_variable_secrets(&self.client, &self.events.redactor).await;
        let from_index = record.attempt.baseline.job_index;
        let to_index = self.client.register(&wanted.job, None, 0, false).await?.job_modify_index();
        let record =
            transition(&self.client, key, JobTransition::RanAgain { from_index, to_index });
        Ok(self.wait_for_rollout(key, to_index, record.await?).await)
    }
}

/// Whether a rollback that names no version may go to this one.
pub fn is_way_back(earlier: &Job, current: &Job) -> bool {
    let is_proven = earlier.stable == Some(true)
        || earlier.task_groups.iter().all(|group| group.update().is_none());
    is_proven && !earlier.is_stopped() && !crate::spec::diff::between(earlier, current).is_empty()
}

/// Returns the record afterwards, or `None` if the job has no record that this applies to.
async fn transition(
    client: &Client,
    key: &JobKey,
    transition: JobTransition,
) -> OperationResult<Option<JobRecord>> {
    let store = RecordStore(client);
    let (location, known) = (JobRecord::variable_for(key), store.get(key).await?);
    Ok(match store.apply_to_latest(&location, known, transition).await? {
        Applied::Yes(record) => record,
        Applied::No(_) => None,
    })
}

/// Ending a suspension also lifts a hold, so the next pass tries the spec again. Returns false if there
/// was nothing to end.
pub async fn set_suspended(
    client: &Client,
    key: &JobKey,
    suspended: bool,
) -> OperationResult<bool> {
    let (mut change, mut is_needed, mut was_rolled_back) = (JobTransition::Suspend, true, false);
    if !suspended {
        let observed = Observer::default().observe(client, &Intent::default()).await?;
        let record = observed.record(key);
        let lifts_hold =
            record.is_some_and(|it| matches!(JobState::of(it, &observed), JobState::Held(_)));
        change = JobTransition::Resume { lifts_hold };
        is_needed =
            lifts_hold || record.is_some_and(|it| it.operator.suspended || it.is_retry_requested());
        for source in observed.sources.iter().filter(|it| it.state.rollback.is_some()) {
            let (job, own) = (client.job(key).await?, ResourceKey::from(key));
            let is_its_source = record.is_some_and(|it| it.policy.owner == source.owner);
            let variables = source
                .waiting
                .iter()
                .map(|it| &it.resource)
                .filter(|it| is_its_source && it.kind != ResourceKind::Job);
            for held in variables.filter(|it| may_use(&own, job.as_ref(), it)).chain([&own]) {
                was_rolled_back |= end_rollback(client, source, Some(held.clone())).await?;
            }
        }
    }
    let is_known = transition(client, key, change).await?.is_some() || was_rolled_back;
    if is_known {
        Ok(is_needed || was_rolled_back)
    } else {
        Err(Refusal::Unmanaged(key.clone()).into())
    }
}

/// Ends every hold of the source's rollback. Returns the namespace of the source's record.
pub async fn resume_source(client: &Client, owner: &str) -> OperationResult<String> {
    let (mut namespace, mut others) = (None, Vec::new());
    for source in Observer::default().observe(client, &Intent::default()).await?.sources {
        if source.owner != owner {
            others.extend(source.state.rollback.map(|_| source.owner));
        } else if end_rollback(client, &source, None).await? {
            namespace = Some(source.namespace);
        }
    }
    namespace.ok_or_else(|| Refusal::NotRolledBack { owner: owner.to_owned(), others }.into())
}

/// Returns whether there was a hold to end.
async fn end_rollback(
    client: &Client,
    source: &SourceRecord,
    only: Option<ResourceKey>,
) -> OperationResult<bool> {
    let is_held = source
        .state
        .rollback
        .as_ref()
        .is_some_and(|it| only.as_ref().is_none_or(|key| it.covers(key)));
    if is_held {
        RecordStore(client)
            .apply_to_latest(
                &source.location(),
                Some(source.clone()),
                SourceTransition::Resume(only),
            )
            .await?;
    }
    Ok(is_held)
}
