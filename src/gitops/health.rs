//! Whether each job is in sync and healthy now, for `status`. It reads the job afresh, because a
//! rollout that succeeded yesterday says little about today.

use futures_util::future::try_join_all;

use super::plan::Intent;
use super::reconcile::{
    Goal, JobView, Observer, ReconcileError, RecordStore, RolloutStatus, delay_reason,
};
use crate::api::JobStub;
use crate::api::client::{Client, ClientResult};
use crate::api::record::{JobPhase, JobRecord};
use crate::model::{Allocation, ClientStatus, JobKey, JobKind, TaskGroup};

const IN_SYNC: &str = "in sync";

/// A job's sync state and health, with the facts that they were worked out from.
pub struct JobStatus {
    pub key: JobKey,
    /// `None` if the cluster does not have the job.
    pub stub: Option<JobStub>,
    /// `None` if no source owns the job.
    pub record: Option<JobRecord>,
    pub view: JobView,
    pub sync: &'static str,
    /// If the job is out of sync for a known reason, `health.why` gives that reason instead.
    pub health: Health,
}

impl JobStatus {
    /// Reads every job that a source owns, and every other job that is neither stopped nor launched
    /// by another job.
    pub async fn read_all(
        client: &Client,
        observer: &mut Observer,
    ) -> Result<Vec<Self>, ReconcileError> {
        let observed = observer.observe(client, &Intent::default()).await?;
        let owned = observed.records.values().filter(|it| is_owned(it)).map(|it| &it.job);
        let active = observed.jobs.iter().filter(|(_, it)| it.parent_id.is_empty() && !it.stop);
        let mut keys: Vec<_> = owned.chain(active.map(|(key, _)| key)).collect();
        keys.sort();
        keys.dedup();
        let read = async |key: &JobKey| -> ClientResult<Self> {
            let stub = observed.jobs.get(key).cloned();
            let record = observed.records.get(key).cloned().filter(is_owned);
            Ok(Self::new(key.clone(), stub, record, JobView::read(client, key).await?))
        };
        Ok(try_join_all(keys.into_iter().map(read)).await?)
    }

    pub async fn read(client: &Client, stub: JobStub) -> Result<Self, ReconcileError> {
        let key = stub.key();
        let record = RecordStore(client).get(&key).await?.filter(is_owned);
        let view = JobView::read(client, &key).await?;
        Ok(Self::new(key, Some(stub), record, view))
    }

    fn new(key: JobKey, stub: Option<JobStub>, record: Option<JobRecord>, view: JobView) -> Self {
        let (sync, why_not) = sync_state(stub.as_ref(), record.as_ref(), &view);
        let ran_once = stub.is_none() && sync == IN_SYNC;
        let mut health = if ran_once { Health::good("succeeded") } else { view.health() };
        health.why = why_not.or(health.why);
        Self { key, stub, record, view, sync, health }
    }

    pub fn is_in_sync(&self) -> bool {
        self.sync == IN_SYNC
    }
}

fn is_owned(record: &JobRecord) -> bool {
    record.phase != JobPhase::Removed
}

/// Says whether the job is what was last applied, and why not. It compares the job with its record
/// only, whereas a plan also compares it with the source.
fn sync_state(
    stub: Option<&JobStub>,
    record: Option<&JobRecord>,
    view: &JobView,
) -> (&'static str, Option<String>) {
    let Some(record) = record else { return ("unmanaged", None) };
    let drift = |why: &str| ("drifted", Some(why.to_owned()));
    match (&record.phase, stub) {
        _ if record.suspended => ("suspended", None),
        (phase, _) if phase.hold_reason().is_some() => ("held", phase.hold_reason()),
        (JobPhase::Submitting, _) => ("pending", Some("its submission was cut short".to_owned())),
        (JobPhase::Removing | JobPhase::Removed, _) => ("removing", None),
        (JobPhase::Succeeded, None) if record.runs_once => (IN_SYNC, None),
        (_, None) => drift("it was purged by something else"),
        (_, Some(stub)) if stub.job_modify_index == record.job_index => (IN_SYNC, None),
        _ if view.job.as_ref().is_some_and(|job| record.is_only_scaled(job)) => (IN_SYNC, None),
        (JobPhase::Failed { reason, .. }, _) => ("reverted", Some(reason.clone())),
        (_, Some(stub)) if stub.stop => drift("it was stopped by something else"),
        _ => drift("it was changed by something else"),
    }
}

pub struct Health {
    pub state: &'static str,
    pub is_good: bool,
    pub why: Option<String>,
}

impl Health {
    fn good(state: &'static str) -> Self {
        Self { state, is_good: true, why: None }
    }

    fn poor(state: &'static str, why: impl Into<Option<String>>) -> Self {
        Self { state, is_good: false, why: why.into() }
    }
}

impl JobView {
    /// How many allocations should be running. It is `None` unless the job is a service that is
    /// meant to run.
    pub fn wanted_running(&self) -> Option<u32> {
        let job =
            self.job.as_ref().filter(|job| job.kind() == JobKind::Service && !job.is_stopped())?;
        Some(job.task_groups.iter().map(TaskGroup::count).sum())
    }

    fn health(&self) -> Health {
        let Some(job) = &self.job else { return Health::poor("missing", None) };
        match self.rollout_status(&Goal::Version(job.job_modify_index())) {
            RolloutStatus::Reached(_) if job.is_stopped() => Health::poor("stopped", None),
            RolloutStatus::Reached(_) if job.is_launcher() => Health::good("ready"),
            RolloutStatus::Reached(_) if job.kind().is_batch() => Health::good("succeeded"),
            RolloutStatus::Reached(_) => self.health_of_settled_service(),
            RolloutStatus::Working(progress) if job.kind().is_batch() => {
                Health { why: Some(progress.reason()), ..Health::good("running") }
            }
            RolloutStatus::Working(progress) => Health::poor("progressing", progress.reason()),
            RolloutStatus::Unplaced(why) => {
                Health::poor("blocked", format!("waiting for a node: {why}"))
            }
            RolloutStatus::AwaitsPromotion => {
                Health::poor("progressing", "its canaries await `trueup promote`".to_owned())
            }
            RolloutStatus::Failed { cause, .. } => Health::poor("failed", cause),
            RolloutStatus::Superseded => {
                Health::poor("progressing", "a new version has just arrived".to_owned())
            }
        }
    }

    fn health_of_settled_service(&self) -> Health {
        let slots =
            || self.allocations.iter().filter(|it| it.is_wanted() && it.next_allocation.is_empty());
        let up = slots().filter(|alloc| alloc.is_up()).count() as u32;
        let version = self.job.as_ref().map(|job| job.version());
        let is_down = |alloc: &&Allocation| !alloc.is_up() && Some(alloc.job_version) == version;
        let down = slots().find(is_down);
        if up >= self.wanted_running().unwrap_or(1)
            && (down.is_none() || self.wanted_running().is_some())
        {
            return Health::good("healthy");
        }
        match down {
            Some(ended) if ended.has_ended() => Health::poor("degraded", ended.failure_reason()),
            down => Health::poor("degraded", delay_reason(down.into_iter())),
        }
    }
}

pub fn allocation_state(alloc: &Allocation) -> &'static str {
    match (alloc.client_status, alloc.is_wanted(), alloc.deployment_status.healthy) {
        (ClientStatus::Failed, ..) => "failed",
        (ClientStatus::Lost | ClientStatus::Unknown, ..) => "lost",
        (ClientStatus::Complete, true, _) => "complete",
        (ClientStatus::Complete, false, _) => "stopped",
        (_, false, _) => "stopping",
        (_, _, Some(false)) => "unhealthy",
        (ClientStatus::Pending, ..) => "pending",
        (ClientStatus::Running, ..) if alloc.deployment_status.canary => "canary",
        (ClientStatus::Running, ..) => "running",
    }
}

/// Why the allocation is in its state. It is empty if there is nothing to explain.
pub fn allocation_reason(alloc: &Allocation) -> String {
    match allocation_state(alloc) {
        "stopped" => alloc.desired_description.clone(),
        "running" | "canary"
            if alloc.deployment_status.healthy.is_some() || alloc.deployment_id.is_empty() =>
        {
            String::new()
        }
        "complete" => String::new(),
        _ => alloc.failure_reason(),
    }
}
