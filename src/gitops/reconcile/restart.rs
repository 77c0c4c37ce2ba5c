//! A rolling restart, which stops at the first allocation that does not come back.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::error::Refusal;
use super::event::{Amount, Progress, RolloutFailure, RolloutResult};
use super::operate::OperationResult;
use super::wait::{OUTAGE_TIMEOUT, Waiter};
use crate::api::client::ClientError;
use crate::model::{AllocId, Allocation, Job, JobKey, TaskPhase};

/// A check's result is not part of the cluster's state, so no blocking query reports a change in
/// it.
const CHECK_REFRESH: Duration = Duration::from_millis(250);

impl Waiter {
    /// Restarts the allocations in place, one at a time. Each waits until the one before is up
    /// again.
    pub async fn restart(&self, key: &JobKey) -> OperationResult {
        let (job, view, _) = self.current(key).await?;
        let mut allocs: Vec<_> =
            view.allocations.iter().filter(|alloc| alloc.is_live() && alloc.is_up()).collect();
        if allocs.is_empty() {
            return Err(Refusal::NothingRunning(key.clone()).into());
        }
        allocs.sort_by_key(|alloc| (&alloc.task_group, alloc.slot()));
        let wanted = allocs.len() as u32;
        for (done, alloc) in (0..).zip(allocs) {
            let amount = Some(Amount::Allocations { done, wanted, state: "restarted" });
            let progress = Progress { amount, ..Progress::new("restarting") };
            let restart = async |waiting_for: &mut String| {
                *waiting_for = progress.reason();
                self.restart_one(&job, alloc, &progress).await.unwrap_or_else(|it| self.error(it))
            };
            let result = self.with_timeout(restart).await;
            if !result.is_done() {
                return Ok(result);
            }
        }
        Ok(self.done(format!("{wanted} of {wanted} restarted")))
    }

    /// Restarts one allocation, and waits until its checks have passed for `min_healthy_time`.
    async fn restart_one(
        &self,
        job: &Job,
        before: &Allocation,
        progress: &Progress,
    ) -> Result<RolloutResult, ClientError> {
        let key = job.key();
        let update = job.group(&before.task_group).and_then(|group| group.update());
        let settle = update.map(|update| update.min_healthy_time.to_std()).unwrap_or_default();
        let give_up = update.map(|update| Instant::now() + update.healthy_deadline.to_std());
        let running: BTreeSet<_> = before
            .task_states
            .iter()
            .filter(|(_, it)| it.state == TaskPhase::Running)
            .map(|it| it.0)
            .collect();
        let (mut changes, mut up_since) = (self.client.changes_of(&key), None);
        self.client.restart(before).await?;
        loop {
            let Some(alloc) =
                self.allocation(&key, &before.id).await?.filter(Allocation::is_wanted)
            else {
                return Ok(RolloutResult::Superseded);
            };
            let starts: Vec<_> = running
                .iter()
                .map(|name| alloc.task_states.get(*name).and_then(|it| it.started_at))
                .collect();
            let is_new = running.iter().zip(&starts).all(|(name, start)| {
                start.is_some() && *start != before.task_states[*name].started_at
            });
            if alloc.has_ended() && is_new && alloc.failing_task().is_none() {
                return Ok(self.done("restarted"));
            }
            let problem = match is_new && alloc.is_up() {
                true => match self.client.failing_check(&alloc).await {
                    Err(error @ ClientError::Unreachable { .. }) => Some(error.to_string()),
                    check => check?,
                },
                false => Some(alloc.failure_reason()),
            };
            if alloc.has_ended() || give_up.is_some_and(|at| Instant::now() > at) {
                let cause = self.redact(problem.unwrap_or_else(|| alloc.failure_reason()));
                return Ok(RolloutResult::Failed(Box::new(RolloutFailure {
                    cause,
                    logs: self.logs_of(&alloc).await,
                    ..RolloutFailure::default()
                })));
            }
            up_since = up_since.filter(|(_, same)| problem.is_none() && *same == starts);
            if problem.is_none()
                && up_since.get_or_insert((Instant::now(), starts)).0.elapsed() >= settle
            {
                return Ok(self.done("restarted"));
            }
            let detail = problem.or(Some(format!("waiting until it has been up for {settle:?}")));
            self.show(&key, Progress { detail, ..progress.clone() });
            let _ = tokio::time::timeout(CHECK_REFRESH, changes.next()).await;
        }
    }

    /// Reads one allocation, and keeps trying for a while if the target cannot be reached.
    async fn allocation(
        &self,
        key: &JobKey,
        id: &AllocId,
    ) -> Result<Option<Allocation>, ClientError> {
        let give_up = Instant::now() + OUTAGE_TIMEOUT;
        loop {
            match self.client.allocations(key).await {
                Err(error @ ClientError::Unreachable { .. }) if Instant::now() < give_up => {
                    self.show(key, Progress::new(error.to_string()));
                    tokio::time::sleep(CHECK_REFRESH).await;
                }
                all => return Ok(all?.into_iter().find(|alloc| alloc.id == *id)),
            }
        }
    }
}
