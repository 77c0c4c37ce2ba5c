//! Waits for one job to reach a goal. Every wait here says what it is for, and has a deadline.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::assess::Outlook;
use super::{Amount, Event, Events, Failure, Goal, JobView, Progress, Verdict};
use crate::api::client::{Changes, Client, ClientError};
use crate::model::{
    Allocation, ClientStatus, Deployment, DeploymentStatus, JobKey, Nanos, TaskEventKind, Time,
};

/// Long enough for an agent's restart or an election.
pub(super) const OUTAGE_LIMIT: Duration = Duration::from_secs(30);
/// Bytes are not part of the cluster's state, so no blocking query tells of them.
const PULL_REFRESH: Duration = Duration::from_millis(200);
const LOG_LIMIT: Duration = Duration::from_secs(5);
const LOG_LINES: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Nanos,
    pub placement_timeout: Nanos,
}

#[derive(Clone)]
pub struct Waiter {
    pub client: Client,
    pub events: Events,
    pub interrupt: CancellationToken,
    deadline: Instant,
    placement_timeout: Duration,
}

impl Waiter {
    /// The time-out runs from now.
    pub fn new(
        client: Client,
        limits: Limits,
        events: Events,
        interrupt: CancellationToken,
    ) -> Self {
        let deadline = Instant::now() + limits.timeout.to_std();
        Self {
            client,
            events,
            interrupt,
            deadline,
            placement_timeout: limits.placement_timeout.to_std(),
        }
    }

    pub fn show(&self, job: &JobKey, progress: Progress) {
        (self.events)(Event::Progress { job: job.clone(), progress });
    }

    /// Why nothing new should be started, if that is so.
    pub fn reason_to_stop(&self) -> Option<Verdict> {
        let untouched = "not submitted".to_owned();
        if self.interrupt.is_cancelled() {
            return Some(Verdict::Interrupted(untouched));
        }
        (Instant::now() >= self.deadline).then_some(Verdict::TimedOut(untouched))
    }

    /// Ends `work` at the time-out or an interrupt, and then says what it last waited for.
    pub async fn bounded(&self, work: impl AsyncFnOnce(&mut String) -> Verdict) -> Verdict {
        let mut waiting_for = "waiting for the target's first answer".to_owned();
        let cut_short = tokio::select! {
            biased;
            verdict = work(&mut waiting_for) => return verdict,
            () = self.interrupt.cancelled() => Verdict::Interrupted,
            () = tokio::time::sleep_until(self.deadline) => Verdict::TimedOut,
        };
        cut_short(waiting_for)
    }

    /// After a failure, also follows the revert if there is one.
    pub async fn until(&self, job: &JobKey, goal: Goal) -> Verdict {
        let mut failed_rollout = None;
        let mut verdict = self.watch(job, goal, &mut failed_rollout).await;
        if let (Verdict::Failed(failure), Some(rollout)) = (&mut verdict, failed_rollout) {
            failure.revert = self.follow_revert(job, rollout, failure).await;
        }
        verdict
    }

    async fn watch(
        &self,
        job: &JobKey,
        goal: Goal,
        failed_rollout: &mut Option<Deployment>,
    ) -> Verdict {
        let watch = Watch {
            waiter: self,
            job,
            changes: self.client.changes_of(job),
            shown: None,
            counts_bytes: true,
        };
        self.bounded(async move |waiting_for| watch.run(&goal, waiting_for, failed_rollout).await)
            .await
    }

    /// A rollout that was reported as failed must not carry on unseen, so the cluster is told.
    /// One with a passing cause and nothing to revert to is left to recover.
    async fn follow_revert(
        &self,
        job: &JobKey,
        rollout: Deployment,
        failure: &Failure,
    ) -> Option<Verdict> {
        if rollout.is_active() && (rollout.reverts_itself() || !failure.passing) {
            match self.client.fail(&rollout).await {
                // It has ended by itself meanwhile.
                Ok(()) | Err(ClientError::Rejected(_)) => {}
                Err(error) => return rollout.reverts_itself().then_some(Verdict::Error(error)),
            }
        }
        if !rollout.reverts_itself() {
            return None;
        }
        let mut revert = None;
        let ended = self.bounded(async |waiting_for| {
            "waiting for the cluster to end the rollout".clone_into(waiting_for);
            let mut changes = self.client.changes_of(job);
            loop {
                changes.next().await;
                let Ok(view) = JobView::read(&self.client, job).await else { continue };
                let now = view.deployments.iter().find(|it| it.id == rollout.id);
                let is_reverted =
                    now.is_some_and(|it| it.status_description.contains("rolling back"));
                let index = view
                    .job
                    .map(|job| job.job_modify_index())
                    .filter(|&it| it != rollout.job_spec_modify_index);
                if now.is_none_or(|it| it.status != DeploymentStatus::Running)
                    && (!is_reverted || index.is_some())
                {
                    revert = index.filter(|_| is_reverted);
                    return Verdict::Done(String::new());
                }
            }
        });
        let ended = ended.await;
        if !ended.is_done() {
            return Some(ended);
        }
        let goal = Goal::Version(revert?);
        (self.events)(Event::Warning(format!(
            "{job} failed, and is being reverted: {}",
            failure.cause
        )));
        Some(self.watch(job, goal, &mut None).await)
    }

    /// Nomad says only that the deadline has passed, and not which pull or check was in the way.
    async fn with_obstacle(&self, cause: String, alloc: &Allocation) -> String {
        if !cause.contains("by healthy_deadline") {
            return cause;
        }
        let unstarted = alloc.task_states.values().filter(|task| task.started_at.is_none());
        let mut events = unstarted.flat_map(|task| &task.events);
        if let Some(last) = events.rfind(|event| event.kind == TaskEventKind::Driver) {
            return format!("{cause}; it was {}", last.display_message);
        }
        match tokio::time::timeout(LOG_LIMIT, self.client.failing_check(alloc)).await {
            Ok(Ok(Some(check))) if !cause.contains("check") => format!("{cause}; {check}"),
            _ => cause,
        }
    }

    pub(super) async fn logs_of(&self, alloc: &Allocation) -> Vec<(&'static str, Vec<String>)> {
        let mut logs = Vec::new();
        let Some((task, _)) = alloc.troubled_task().filter(|(_, task)| task.started_at.is_some())
        else {
            return logs;
        };
        for (name, stderr) in [("stdout", false), ("stderr", true)] {
            let lines = tokio::time::timeout(
                LOG_LIMIT,
                self.client.last_log_lines(alloc, task, stderr, LOG_LINES),
            );
            match lines.await {
                Ok(Ok(lines)) if lines.is_empty() => {}
                Ok(Ok(lines)) => logs.push((name, lines)),
                Ok(Err(error)) => logs.push((name, vec![format!("(not available: {error})")])),
                Err(_) => logs.push((name, vec!["(not available: no answer in time)".to_owned()])),
            }
        }
        logs
    }
}

struct Watch<'a> {
    waiter: &'a Waiter,
    job: &'a JobKey,
    changes: Changes,
    shown: Option<Progress>,
    counts_bytes: bool,
}

/// A condition that is put up with for a limited time.
#[derive(Default)]
struct Patience(Option<(Instant, Time)>);

impl Patience {
    /// When it runs out, by both clocks; `None` once it has.
    fn left(&mut self, limit: Duration) -> Option<(Instant, Time)> {
        let ends =
            *self.0.get_or_insert_with(|| (Instant::now() + limit, Time::now() + limit.into()));
        (Instant::now() < ends.0).then_some(ends)
    }
}

impl Watch<'_> {
    async fn run(
        mut self,
        goal: &Goal,
        waiting_for: &mut String,
        failed_rollout: &mut Option<Deployment>,
    ) -> Verdict {
        let (mut outage, mut blockage, mut placed) = (Patience::default(), Patience::default(), 0);
        loop {
            let view = match JobView::read(&self.waiter.client, self.job).await {
                Ok(view) => view,
                Err(error @ ClientError::Unreachable { .. }) => {
                    let Some(ends) = outage.left(OUTAGE_LIMIT) else {
                        return Verdict::Error(error);
                    };
                    self.endure(Progress::new(error.to_string()), ends, waiting_for).await;
                    continue;
                }
                Err(error) => return Verdict::Error(error),
            };
            outage = Patience::default();
            let newest = view.allocations.iter().map(|alloc| alloc.create_index).max().unwrap_or(0);
            if newest > std::mem::replace(&mut placed, newest) {
                blockage = Patience::default();
            }
            match view.outlook(goal) {
                Outlook::Reached(state) => return Verdict::Done(state),
                Outlook::AwaitsPromotion => return Verdict::AwaitsPromotion,
                Outlook::Superseded => return Verdict::Superseded,
                Outlook::Failed { cause, alloc, passing, rollout } => {
                    *failed_rollout = rollout.cloned();
                    let (cause, logs) = match alloc {
                        Some(alloc) => (
                            self.waiter.with_obstacle(cause, alloc).await,
                            self.waiter.logs_of(alloc).await,
                        ),
                        None => (cause, Vec::new()),
                    };
                    return Verdict::Failed(Box::new(Failure {
                        cause,
                        passing,
                        logs,
                        revert: None,
                    }));
                }
                Outlook::Blocked(why) => {
                    let Some(ends) = blockage.left(self.waiter.placement_timeout) else {
                        return Verdict::Unplaced(why);
                    };
                    let progress =
                        Progress { detail: Some(why), ..Progress::new("waiting for a node") };
                    self.endure(progress, ends, waiting_for).await;
                }
                Outlook::Working(progress) => self.work(progress, &view, waiting_for).await,
            }
        }
    }

    fn show(&mut self, progress: Progress, waiting_for: &mut String) {
        if self.shown.as_ref() != Some(&progress) {
            *waiting_for = progress.reason();
            self.waiter.show(self.job, self.shown.insert(progress).clone());
        }
    }

    async fn endure(
        &mut self,
        progress: Progress,
        (until, at): (Instant, Time),
        waiting_for: &mut String,
    ) {
        self.show(Progress { gives_up_at: Some(at), ..progress }, waiting_for);
        let _ = tokio::time::timeout_at(until, self.changes.next()).await;
    }

    /// Shows progress until something changes. A pull's bytes take the place of the rollout's count.
    async fn work(&mut self, progress: Progress, view: &JobView, waiting_for: &mut String) {
        let is_waiting = |alloc: &&Allocation| {
            alloc.client_status == ClientStatus::Pending
                || alloc.task_states.values().any(|it| it.started_at.is_none())
        };
        let waiting: Vec<_> = view
            .allocations
            .iter()
            .filter(|it| it.is_live())
            .filter(is_waiting)
            .map(|it| &it.id)
            .collect();
        let has_images = view
            .job
            .iter()
            .flat_map(|job| &job.task_groups)
            .flat_map(|group| &group.tasks)
            .any(|task| task.config.contains_key("image"));
        while self.counts_bytes && has_images && !waiting.is_empty() {
            let pulls = self.waiter.client.pulls().await;
            self.counts_bytes = !matches!(pulls, Ok(None));
            let mut pulls = pulls.ok().flatten().unwrap_or_default();
            pulls.retain(|pull| pull.allocations.iter().any(|id| waiting.contains(&id)));
            let images: Vec<_> = pulls.iter().map(|pull| pull.image.as_str()).collect();
            let pulling = Progress {
                amount: Some(Amount::Bytes {
                    done: pulls.iter().map(|pull| pull.bytes).sum(),
                    total: pulls.iter().map(|pull| pull.total_bytes).sum(),
                }),
                ..Progress::new(format!("pulling {}", images.join(", ")))
            };
            self.show(if pulls.is_empty() { progress.clone() } else { pulling }, waiting_for);
            if tokio::time::timeout(PULL_REFRESH, self.changes.next()).await.is_ok() {
                return;
            }
        }
        self.show(progress, waiting_for);
        self.changes.next().await;
    }
}
