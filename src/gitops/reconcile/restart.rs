//! A rolling restart, which stops at the first allocation that does not come back, and the start of
//! what waits out a delay.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::assess::JobView;
use super::error::Refusal;
use super::event::{Amount, Progress, RolloutFailure, RolloutResult};
use super::operate::OperationResult;
use super::wait::{OUTAGE_TIMEOUT, Waiter};
use crate::api::client::ClientError;
use crate::model::{Allocation, ClientStatus, Job, JobKey, TaskPhase, TaskState};

/// A check's result is not part of the cluster's state, so no blocking query reports a change in
/// it.
const CHECK_REFRESH: Duration = Duration::from_millis(250);

/// How long a node may take to report that it has ended a delay. After that, the delay is reported as it is.
const START_TIMEOUT: Duration = Duration::from_secs(10);

impl Waiter {
    /// Starts what waits out a delay, and then restarts the other allocations in place, one at a time.
    /// Each waits until the one before is up again.
    pub async fn restart(&self, key: &JobKey) -> OperationResult {
        let (job, view, _) = self.current(key).await?;
        let mut allocs = Vec::from_iter(
            view.allocations
                .iter()
                .filter(|it| (it.is_live() && it.is_up()) || it.restarts_at().is_some()),
        );
        allocs.extend(view.awaiting_replacement());
        allocs.retain(|it| !it.is_prefetching);
        if allocs.is_empty() {
            return Err(Refusal::NothingRunning(key.clone()).into());
        }
        allocs.sort_by_key(|alloc| (alloc.is_up(), &alloc.task_group, alloc.slot()));
        self.start_delayed(key, &view).await?;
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

    /// Starts every task and allocation of the job that waits out a delay, and waits until the cluster
    /// no longer shows those delays. It does not wait for them to be up.
    pub(super) async fn start_delayed(
        &self,
        key: &JobKey,
        view: &JobView,
    ) -> Result<(), ClientError> {
        for alloc in view.allocations.iter().filter(|it| it.restarts_at().is_some()) {
            match self.client.start_now(alloc).await {
                // Its delay has run out meanwhile.
                Ok(()) | Err(ClientError::Rejected(_)) => {}
                Err(error) => return Err(error),
            }
        }
        // On Nomad, an earlier version's failure still delays its replacement if the tasks are the same.
        let is_unreplaced = |it: &Allocation| {
            it.client_status == ClientStatus::Failed && it.next_allocation.is_empty()
        };
        let holds_delay =
            self.client.delays_outlast_versions() && view.allocations.iter().any(is_unreplaced);
        if holds_delay || view.awaiting_replacement().next().is_some() {
            self.client.force_reschedule(key).await?;
        }
        // Until the node and the scheduler have answered, a reader would take the old delay for a new failure.
        let delays = |view: &JobView| {
            BTreeSet::from_iter(
                view.allocations.iter().filter_map(|it| Some((it.id.clone(), it.restarts_at()?))),
            )
        };
        let (ended, give_up) = (delays(view), Instant::now() + START_TIMEOUT);
        if ended.is_empty() && view.awaiting_replacement().next().is_none() {
            return Ok(());
        }
        let mut changes = self.client.changes_of(key);
        loop {
            let now = JobView::read(&self.client, key).await?;
            let has_started = delays(&now).is_disjoint(&ended) && !now.awaits_scheduler();
            if has_started || tokio::time::timeout_at(give_up, changes.next()).await.is_err() {
                return Ok(());
            }
        }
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
        let is_due = |task: &TaskState| {
            task.state == TaskPhase::Running || task.restarts_at().is_some() || task.failed
        };
        let running = BTreeSet::from_iter(
            before.task_states.iter().filter(|(_, it)| is_due(it)).map(|it| it.0),
        );
        let (mut changes, mut up_since) = (self.client.changes_of(&key), None);
        let placed_by = Instant::now() + self.placement_timeout;
        if before.is_up() {
            self.client.restart(before).await?;
        }
        loop {
            let all = self.allocations(&key).await?;

            let successor = all
                .iter()
                .filter(|it| {
                    !before.is_up()
                        && it.follows(before)
                        && (it.node_id == before.node_id || !job.kind().is_system())
                })
                .max_by_key(|it| it.create_index);
            let own =
                all.iter().find(|it| it.id == before.id && it.is_wanted() && !before.has_ended());
            let alloc = match successor.or(own) {
                Some(alloc) if alloc.is_wanted() => alloc.clone(),
                None if !before.is_up() && Instant::now() < placed_by => {
                    let detail = Some(format!("waiting for the replacement of {}", before.name));
                    self.show(&key, Progress { detail, ..progress.clone() });
                    let _ = tokio::time::timeout(CHECK_REFRESH, changes.next()).await;
                    continue;
                }
                None if !before.is_up() => {
                    let why = JobView::read(&self.client, &key).await?.placement_failure(job);
                    let why = why
                        .unwrap_or_else(|| format!("the cluster has not replaced {}", before.name));
                    return Ok(RolloutResult::Unplaced(self.redact(why)));
                }
                _ => return Ok(RolloutResult::Superseded),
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
            // One that was down has failed again, and would only wait out another delay.
            let has_failed_again = !before.is_up()
                && alloc.restarts_at().is_some_and(|at| Some(at) != before.restarts_at());
            if alloc.has_ended()
                || has_failed_again
                || give_up.is_some_and(|at| Instant::now() > at)
            {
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

    /// Reads the job's allocations, and keeps trying for a while if the target cannot be reached.
    async fn allocations(&self, key: &JobKey) -> Result<Vec<Allocation>, ClientError> {
        let give_up = Instant::now() + OUTAGE_TIMEOUT;
        loop {
            match self.client.allocations(key).await {
                Err(error @ ClientError::Unreachable { .. }) if Instant::now() < give_up => {
                    self.show(key, Progress::new(error.to_string()));
                    tokio::time::sleep(CHECK_REFRESH).await;
                }
                all => return all,
            }
        }
    }
}
