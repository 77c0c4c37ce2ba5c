//! The operations that a user runs on one job by hand. They wait for the outcome as `apply` does.

use super::{Goal, JobView, ReconcileError, RecordStore, RolloutResult, Waiter};
use crate::api::DispatchRequest;
use crate::api::client::{Client, ClientError};
use crate::api::record::{JobPhase, JobRecord};
use crate::model::{Allocation, Job, JobKey};

pub(super) type OperationResult<T = RolloutResult> = Result<T, ReconcileError>;

pub(super) fn refuse<T>(why: String) -> OperationResult<T> {
    Err(ClientError::Rejected(why).into())
}

impl Waiter {
    pub(super) async fn current(&self, key: &JobKey) -> OperationResult<(Job, JobView)> {
        let view = JobView::read(&self.client, key).await?;
        match view.job.clone() {
            Some(job) => Ok((job, view)),
            None => refuse(format!("there is no job {key}")),
        }
    }

    pub async fn promote(&self, key: &JobKey) -> OperationResult {
        let (job, view) = self.current(key).await?;
        let index = job.job_modify_index();
        let gated = view
            .rollout_of(index)
            .filter(|it| it.is_active() && it.task_groups.values().any(|it| it.awaits_promotion()));
        match gated {
            None => return refuse(format!("{key} has no canaries to promote")),
            Some(rollout) if !rollout.canaries_are_ready() => {
                return refuse(format!("the canaries of {key} are not all healthy yet"));
            }
            Some(rollout) => self.client.promote(rollout).await?,
        }
        Ok(self.wait_for_rollout(key, index, RecordStore(&self.client).get(key).await?).await)
    }

    /// Without `to`, goes back to the newest stable version that differs from the current one.
    pub async fn roll_back(&self, key: &JobKey, to: Option<u64>) -> OperationResult {
        let mut versions = self.client.versions(key).await?;
        versions.iter_mut().for_each(Job::canonicalize);
        let Some((current, earlier)) = versions.split_first() else {
            return refuse(format!("there is no job {key}"));
        };
        let is_good = |job: &&Job| {
            let is_proven = job.stable == Some(true)
                || job.task_groups.iter().all(|group| group.update().is_none());
            is_proven && !job.is_stopped() && !crate::spec::diff::between(job, current).is_empty()
        };
        let to_version = match to {
            Some(number) if number == current.version() => {
                return refuse(format!("{key} is at version {number} already"));
            }
            Some(number) => earlier.iter().find(|job| job.version() == number),
            None => earlier.iter().find(is_good),
        };
        let Some(to_version) = to_version.map(Job::version) else {
            let wanted = to
                .map_or("earlier stable version".to_owned(), |number| format!("version {number}"));
            return refuse(format!(
                "{key} has no {wanted}; `trueup history` lists those that are kept"
            ));
        };
        // The hold is written first, or a watcher would take the rollback for drift and undo it.
        let records = RecordStore(&self.client);
        let before = records.get(key).await?.filter(|record| record.phase != JobPhase::Removed);
        let mut held = before
            .clone()
            .map(|record| JobRecord { phase: JobPhase::RolledBack { to_version }, ..record });
        if let Some(held) = &mut held {
            records.put(held).await?;
        }
        let reverted = self.client.revert(key, current.version(), to_version).await;
        if let (Err(ClientError::Rejected(_) | ClientError::Denied { .. }), Some((before, held))) =
            (&reverted, before.zip(held))
        {
            records.put(&mut JobRecord { index: held.index, ..before }).await?;
        }
        Ok(self.wait_until(key, Goal::Version(reverted?.job_modify_index)).await)
    }

    /// Launches the job, and returns what ran and how that ended.
    pub async fn run(
        &self,
        key: &JobKey,
        request: &DispatchRequest,
    ) -> OperationResult<(JobKey, RolloutResult)> {
        let (job, view) = self.current(key).await?;
        let takes_arguments = job.parameterized_job.is_some() && !job.dispatched;
        if !job.kind().is_batch() {
            return refuse(format!("{key} is a {} job, and only batch jobs are run", job.kind()));
        } else if job.is_stopped() {
            return refuse(format!("{key} is stopped"));
        } else if !takes_arguments && (request.payload.is_some() || !request.meta.is_empty()) {
            return refuse(format!("{key} is not parameterized, so it takes no meta or payload"));
        } else if job.is_launcher() {
            let child = match takes_arguments {
                true => self.client.dispatch(key, request).await?,
                false => self.client.force_periodic(key).await?,
            };
            let index = self.current(&child).await?.0.job_modify_index();
            return Ok((child.clone(), self.wait_until(&child, Goal::Version(index)).await));
        } else if view.allocations.iter().any(Allocation::is_live) {
            return refuse(format!("{key} is running already"));
        }
        let records = RecordStore(&self.client);
        let mut record =
            records.get(key).await?.filter(|record| record.job_index == job.job_modify_index());
        let index =
            self.client.register_again(key, job.job_modify_index()).await?.job_modify_index();
        if let Some(record) = &mut record {
            record.job_index = index;
            records.put(record).await?;
        }
        // A run by hand can lift a hold. But if the spec has succeeded before, a failure of this
        // run is not recorded against it.
        let open = record.filter(|record| record.phase != JobPhase::Succeeded);
        Ok((key.clone(), self.wait_for_rollout(key, index, open).await))
    }
}

/// Ending a suspension also lifts a hold, so the next pass tries the spec again.
pub async fn set_suspended(client: &Client, key: &JobKey, suspended: bool) -> OperationResult<()> {
    let records = RecordStore(client);
    let Some(mut record) = records.get(key).await?.filter(|it| it.phase != JobPhase::Removed)
    else {
        return refuse(format!("no source owns {key}, so nothing reconciles it"));
    };
    record.suspended = suspended;
    if let Some(reason) = record.phase.hold_reason().filter(|_| !suspended) {
        record.phase = JobPhase::failed(&reason, true);
    }
    Ok(records.put(&mut record).await?)
}
