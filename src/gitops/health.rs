//! Whether each job is in sync and healthy now, for `status`. It reads the job afresh, because a
//! rollout that succeeded yesterday says little about today.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::pass::{Pass, Prepared};
use super::plan::{Drift, JobState, Observed, may_read};
use super::reconcile::{
    Goal, JobView, Observer, PassError, RolloutStatus, Subject, delay_reason, learn_job_secrets,
    learn_variable_secrets,
};
use crate::api::JobStub;
use crate::api::client::{Client, ClientResult};
use crate::api::record::{JobPhase, JobRecord, SourceRecord, Waiting};
use crate::model::{
    Allocation, DeploymentStatus, JobKey, JobKind, Redacted, Redactor, ResourceKey, TaskEventKind,
    TaskGroup,
};

/// What `status` shows at one moment.
pub struct ClusterStatus {
    pub jobs: Vec<JobStatus>,
    pub sources: Vec<SourceRecord>,
}

/// A job's sync state and health, with the facts that they were worked out from.
pub struct JobStatus {
    pub subject: Subject,
    /// `None` if the cluster does not have the job.
    pub stub: Option<JobStub>,
    /// `None` if no source owns the job.
    pub record: Option<JobRecord>,
    /// The text of its allocations has been redacted.
    pub view: JobView,
    pub sync: SyncState,
    pub health: Health,
    /// Why the job is out of sync, or else why it is not healthy.
    pub why: Option<Redacted>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncState {
    InSync,
    Drifted,
    Held,
    Suspended,
    Reverted,
    Pending,
    Removing,
    Unmanaged,
    /// The job's record cannot be read.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// A periodic or parameterized job is registered.
    Ready,
    /// This and `Running` are for batch jobs.
    Succeeded,
    Running,
    Progressing,
    Blocked,
    Degraded,
    Failed,
    Stopped,
    Missing,
}

impl SyncState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InSync => "in sync",
            Self::Drifted => "drifted",
            Self::Held => "held",
            Self::Suspended => "suspended",
            Self::Reverted => "reverted",
            Self::Pending => "pending",
            Self::Removing => "removing",
            Self::Unmanaged => "unmanaged",
            Self::Unknown => "unknown",
        }
    }
}

impl Health {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Healthy | Self::Ready | Self::Succeeded | Self::Running)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Ready => "ready",
            Self::Succeeded => "succeeded",
            Self::Running => "running",
            Self::Progressing => "progressing",
            Self::Blocked => "blocked",
            Self::Degraded => "degraded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Missing => "missing",
        }
    }
}

impl ClusterStatus {
    /// Reads the job `only`. Without it, this reads every job that a source owns, and every other
    /// job that is neither stopped nor launched by another job.
    pub async fn read(
        client: &Client,
        observer: &mut Observer,
        only: Option<&JobKey>,
    ) -> Result<Self, PassError> {
        let Prepared { mut observed, redactor, .. } =
            Pass::default().prepare(client, observer).await?;
        let mut sources = std::mem::take(&mut observed.sources);
        sources.iter_mut().for_each(|it| it.waiting.retain(|it| is_still_waiting(it, &observed)));
        observed.sources = sources;
        let owned = observed.records.values().filter(|it| it.is_owned()).map(|it| &it.job);
        let active = observed.jobs.iter().filter(|(_, it)| it.parent_id.is_empty() && !it.stop);
        let all = || BTreeSet::from_iter(owned.chain(active.map(|(key, _)| key)));
        let keys = only.map_or_else(all, |key| [key].into());
        let read = async |key: &JobKey| -> ClientResult<JobView> {
            let mut view = JobView::read(client, key).await?;
            let has_failures = view.allocations.iter().any(|it| it.failing_task().is_some());
            let has_messages = only.is_some() || has_failures || view.health().1.is_some();
            let parent = view.job.as_ref().and_then(|job| job.parent_id());
            let owned = JobKey::new(&key.namespace, parent.unwrap_or(&key.id));
            let record = observed.records.get(&owned);
            // A purge takes the versions along, so what their tasks quote can no longer be masked.
            if view.job.is_none() && record.is_some_and(|it| !it.policy.sensitive.is_empty()) {
                view.allocations.clear();
            }
            if let Some(record) =
                record.filter(|it| has_messages || it.attempt.phase != JobPhase::Succeeded)
            {
                learn_job_secrets(client, record, &redactor).await;
            }
            redactor.learn(|secrets| view.job.iter().for_each(|job| secrets.learn_from(job)));
            Ok(view)
        };
        let views = try_join_all(keys.iter().map(|key| read(key))).await;
        let views = views.map_err(|error| PassError::new(error, &redactor))?;
        if observed.variables.values().any(|it| it.record.is_some()) {
            learn_variable_secrets(client, &redactor).await;
        }
        let status = |(key, view)| JobStatus::new(key, view, &observed, &redactor);
        Ok(Self {
            jobs: keys.into_iter().zip(views).map(status).collect(),
            sources: observed.sources,
        })
    }
}

impl JobStatus {
    fn new(key: &JobKey, mut view: JobView, observed: &Observed, redactor: &Redactor) -> Self {
        let stub = observed.jobs.get(key).cloned();
        let record = observed.records.get(key).filter(|it| it.is_owned()).cloned();
        let (sync, why_not) = sync_state(key, observed);
        hide_replaced_values(&mut view, key, observed);
        let has_run = record
            .as_ref()
            .is_some_and(|it| it.attempt.runs_once && it.attempt.phase == JobPhase::Succeeded);
        let (health, why) = match stub {
            None if has_run => (Health::Succeeded, None),
            _ => view.health(),
        };
        view.allocations.iter_mut().for_each(|alloc| redact_messages(alloc, redactor));
        let why = why_not.or(why).map(|why| redactor.redact(why));
        Self { subject: Subject::new(key, redactor), stub, record, view, sync, health, why }
    }
}

/// A pass lists what is waiting when it begins and ends. A step, or a command for one file, may have
/// made the change since.
fn is_still_waiting(waiting: &Waiting, observed: &Observed) -> bool {
    let recorded = match waiting.resource.as_job() {
        Some(job) => {
            observed.records.get(&job).filter(|it| it.is_owned()).map(|it| &it.attempt.spec_hash)
        }
        None => observed
            .variables
            .get(&waiting.resource)
            .and_then(|it| Some(&it.record.as_ref()?.file_hash)),
    };
    recorded != waiting.hash.as_ref()
}

/// Why a task could not start may quote a variable's value. If the variable has been written since,
/// that value is no longer known and cannot be masked, so the whole message is hidden.
fn hide_replaced_values(view: &mut JobView, key: &JobKey, observed: &Observed) {
    let records = observed.variables.values().flat_map(|it| &it.record);
    let read = records.filter(|it| may_read(&key.into(), view.job.as_ref(), &it.key()));
    let Some(written) = read.map(|record| record.stamp.time).max() else { return };
    for alloc in &mut view.allocations {
        for event in alloc.task_states.values_mut().flat_map(|task| &mut task.events) {
            let may_quote = matches!(
                event.kind,
                TaskEventKind::SetupFailure
                    | TaskEventKind::FailedValidation
                    | TaskEventKind::DriverFailure
            );
            if may_quote && event.time < written && !event.display_message.is_empty() {
                let hidden =
                    "it could not start; the reason may quote a secret that has been replaced";
                let message = std::mem::replace(&mut event.display_message, hidden.to_owned());
                alloc.client_description = alloc.client_description.replace(&message, hidden);
            }
        }
    }
}

fn redact_messages(alloc: &mut Allocation, redactor: &Redactor) {
    let events = alloc.task_states.values_mut().flat_map(|task| &mut task.events);
    let descriptions = [&mut alloc.client_description, &mut alloc.desired_description];
    for text in events.map(|event| &mut event.display_message).chain(descriptions) {
        *text = redactor.redact(&*text).to_string();
    }
}

/// Says whether the job is what was last applied, and why not. `status` reads no source, so it knows
/// of a change that has not been made only from the source's record.
fn sync_state(key: &JobKey, observed: &Observed) -> (SyncState, Option<String>) {
    if let Some(unreadable) = observed.unreadable_at(&JobRecord::variable_for(key)) {
        return (SyncState::Unknown, Some(unreadable.error.to_string()));
    }
    let Some(record) = observed.records.get(key) else { return (SyncState::Unmanaged, None) };
    let own = observed.sources.iter().filter(|source| source.owner == record.policy.owner);
    let waiting =
        own.flat_map(|source| &source.waiting).find(|it| it.resource == ResourceKey::from(key));
    let because = |state, why: &str| (state, Some(why.to_owned()));
    let is_intact = Drift::of(record, observed).is_none();
    match (JobState::of(record, observed), &record.attempt.phase, waiting) {
        (JobState::Removed, ..) => (SyncState::Unmanaged, None),
        _ if record.operator.suspended => (SyncState::Suspended, None),
        (JobState::Held(hold), ..) => because(SyncState::Held, &hold.to_string()),
        (JobState::Removing, ..) => (SyncState::Removing, None),
        (JobState::Unsubmitted | JobState::Unconfirmed, ..) => {
            because(SyncState::Pending, "its submission was cut short")
        }
        (JobState::Drifted(drift), ..) => because(
            SyncState::Drifted,
            match drift {
                Drift::Changed => "it was changed by something else",
                Drift::Stopped => "it was stopped by something else",
                Drift::Purged => "it was purged by something else",
            },
        ),
        (JobState::Retrying, ..) if record.is_retry_requested() => {
            because(SyncState::Pending, "it has been resumed, and the next pass tries it again")
        }
        (JobState::Retrying, JobPhase::Failed { reason, .. }, _) if !is_intact => {
            because(SyncState::Reverted, reason)
        }
        (JobState::Retrying | JobState::Rolling, ..) if !is_intact => (SyncState::Reverted, None),
        (_, _, Some(waiting)) => {
            let what = if waiting.hash.is_some() { "a change" } else { "its removal" };
            because(SyncState::Pending, &format!("{what} is waiting: {}", waiting.why))
        }
        (JobState::InSync | JobState::Rolling | JobState::Recovered | JobState::Retrying, ..) => {
            (SyncState::InSync, None)
        }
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

    fn health(&self) -> (Health, Option<String>) {
        let Some(job) = &self.job else { return (Health::Missing, None) };
        let rollout = self.rollout_of(job.job_modify_index());
        let has_rolled_out = rollout.is_some_and(|it| it.status == DeploymentStatus::Successful);
        match self.rollout_status(&Goal::Version(job.job_modify_index())) {
            RolloutStatus::Reached(_) if job.is_stopped() => (Health::Stopped, None),
            RolloutStatus::Reached(_) if job.is_launcher() => (Health::Ready, None),
            RolloutStatus::Reached(_) if job.kind().is_batch() => (Health::Succeeded, None),
            RolloutStatus::Reached(_) => self.health_of_settled_service(),
            RolloutStatus::Working(_) | RolloutStatus::Failed { .. } if has_rolled_out => {
                self.health_of_settled_service()
            }
            RolloutStatus::Working(progress) if job.kind().is_batch() && !job.is_stopped() => {
                (Health::Running, Some(progress.reason()))
            }
            RolloutStatus::Working(progress) => (Health::Progressing, Some(progress.reason())),
            RolloutStatus::Unplaced(why) => {
                (Health::Blocked, Some(format!("waiting for a node: {why}")))
            }
            RolloutStatus::AwaitsPromotion => {
                (Health::Progressing, Some("its canaries await `trueup promote`".to_owned()))
            }
            RolloutStatus::Failed { cause, .. } => (Health::Failed, Some(cause)),
            RolloutStatus::Superseded => {
                (Health::Progressing, Some("a new version has just arrived".to_owned()))
            }
        }
    }

    fn health_of_settled_service(&self) -> (Health, Option<String>) {
        let slots =
            || self.allocations.iter().filter(|it| it.is_wanted() && it.next_allocation.is_empty());
        let up = slots().filter(|alloc| alloc.is_up()).count() as u32;
        let version = self.job.as_ref().map(|job| job.version());
        let is_down = |alloc: &&Allocation| !alloc.is_up() && Some(alloc.job_version) == version;
        let down = slots().find(is_down);
        if up >= self.wanted_running().unwrap_or(1)
            && (down.is_none() || self.wanted_running().is_some())
        {
            return (Health::Healthy, None);
        }
        match down {
            Some(ended) if ended.has_ended() => (Health::Degraded, Some(ended.failure_reason())),
            down => (Health::Degraded, delay_reason(down.into_iter())),
        }
    }
}
