//! Each job's sync and health at one moment, for `status`, a watcher and commit statuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::lock_state::LockState;
use super::pass::learn_replaced;
use super::plan::{Drift, Intent, Observed};
use super::reconcile::{
    EventStore, FailingTasks, Health, HealthFacts, JobView, Judgement, Observer, PassError,
    ReconcileError, Subject, UnavailableVolume, learn_job_secrets, learn_variable_secrets,
};
use super::running_commit::running_commit;
use super::status_cache::StatusCache;
use super::sync::{SyncFacts, SyncState, is_still_waiting};
use super::task_messages::{hide_replaced_values, redact_messages};
use crate::api::client::{Client, ClientResult};
use crate::api::record::{Commit, JobPhase, JobRecord, SourceRecord};
use crate::api::{EventKind, JobStub, LoggedEvent};
use crate::model::{Deployment, JobKey, JobKind, Redacted, Redactor, TaskGroup, Time};

/// The target writes one batch of jobs while another is read here.
const BATCHES_AT_ONCE: usize = 4;

/// Which jobs to read. By default they are all that a source owns or asks for, and every other that is
/// neither stopped nor launched by another job.
#[derive(Clone, Default)]
pub struct Selection {
    pub job: Option<JobKey>,
    /// Without any, every source is selected.
    pub owners: Vec<String>,
    pub namespace: Option<String>,
}

pub struct ClusterStatus {
    /// The troubled jobs come first.
    pub jobs: Vec<JobStatus>,
    pub sources: Vec<SourceRecord>,
    pub locks: Vec<LockState>,
}

pub struct StatusChanges {
    pub jobs: Vec<JobStatus>,
    /// If it is set, only these jobs were looked at. One that is not in `jobs` is not selected.
    pub only: Option<BTreeSet<JobKey>>,
    pub cache: StatusCache,
}

/// A job's sync state and health, with the facts that they were worked out from.
#[derive(Clone)]
pub struct JobStatus {
    pub subject: Subject,
    /// `None` if the cluster does not have the job.
    pub stub: Option<Arc<JobStub>>,
    /// `None` if no source owns the job.
    pub record: Option<Arc<JobRecord>>,
    pub owner: Option<String>,
    pub reading: Arc<JobReading>,
    pub sync: SyncState,
    pub health: Health,
    /// Why the job is not healthy, and why it is out of sync.
    pub why: Option<Redacted>,
    /// It should be working, and is not.
    pub is_down: bool,
}

/// What has been read of one job. The text of its allocations has been redacted.
pub struct JobReading {
    pub facts: HealthFacts,
    pub judgement: Judgement,
    /// The commit that runs.
    pub revision: Option<Commit>,
    fingerprint: Fingerprint,
}

/// It changes whenever anything does that a job's health depends on, except a check on Nomad.
#[derive(Clone, Default, PartialEq)]
struct Fingerprint {
    /// The job's own, and those of its launches.
    stubs: Vec<Arc<JobStub>>,
    allocations: (usize, u64),
    record: u64,
    /// It is looked up only for a job that launches others, since that has no allocation to tell of it.
    unavailable_volume: Option<UnavailableVolume>,
}

#[derive(Default)]
pub struct StatusReader {
    observer: Observer,
    redactor: Redactor,
    /// What the last read found, if the reader is used again and again.
    known: Option<BTreeMap<JobKey, Arc<JobReading>>>,
}

impl StatusReader {
    /// A reader for which a healthy job that has not changed costs no request.
    pub fn for_watching(redactor: Redactor) -> Self {
        Self { redactor, known: Some(BTreeMap::new()), ..Self::default() }
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub async fn read(
        &mut self,
        client: &Client,
        selection: &Selection,
    ) -> Result<ClusterStatus, PassError> {
        let read = async {
            let (observed, locks) = self.observe(client, None).await?;
            Ok::<_, ReconcileError>(self.read_jobs(client, selection, &observed, locks).await?)
        };
        read.await.map_err(|error| PassError::new(error, &self.redactor))
    }

    /// Like `read`, but it may leave out the jobs that are as they were when `cache` was made. That
    /// must have been for the same selection.
    pub async fn read_changes(
        &mut self,
        client: &Client,
        selection: &Selection,
        cache: Option<StatusCache>,
    ) -> Result<StatusChanges, PassError> {
        // On Nomad, a job's health can change while its entry in the listing does not.
        let cache = cache.filter(|_| client.poll_interval().is_none());
        let read = async {
            let (mut observed, mut locks) = self.observe(client, cache.as_ref()).await?;
            if cache.is_some_and(|it| !it.is_valid(&observed, &locks)) {
                (observed, locks) = self.observe(client, None).await?;
            }
            let jobs = self.read_jobs(client, selection, &observed, locks.clone()).await?.jobs;
            let dirty = jobs.iter().filter(|it| it.may_change_unseen()).map(JobStatus::key);
            let cache = StatusCache::new(&observed, &locks, dirty.collect());
            Ok::<_, ReconcileError>(StatusChanges {
                jobs,
                only: observed.only.map(|it| it.0),
                cache,
            })
        };
        read.await.map_err(|error| PassError::new(error, &self.redactor))
    }

    async fn observe(
        &mut self,
        client: &Client,
        cache: Option<&StatusCache>,
    ) -> Result<(Observed, Vec<LockState>), ReconcileError> {
        let choose = |observed: &Observed| Some(cache?.jobs_to_read(observed));
        let observed = self.observer.observe_only(client, &Intent::default(), &choose).await?;
        learn_replaced(&observed, &self.redactor);
        Ok((observed, LockState::list(client).await?))
    }

    async fn read_jobs(
        &mut self,
        client: &Client,
        selection: &Selection,
        observed: &Observed,
        mut locks: Vec<LockState>,
    ) -> ClientResult<ClusterStatus> {
        let only = observed.only.as_ref().map(|it| &it.0);
        let sync = SyncFacts::new(observed, &locks);
        let active = observed.jobs.iter().filter(|(_, it)| it.parent_id.is_empty() && !it.stop);
        let all = sync.jobs().chain(active.map(|(key, _)| key.clone())).filter(|key| {
            (selection.owners.is_empty()
                || sync
                    .owner_of(key)
                    .is_some_and(|it| selection.owners.iter().any(|owner| owner == it)))
                && selection.namespace.as_ref().is_none_or(|it| key.namespace == *it)
                && only.is_none_or(|it| it.contains(key))
        });
        let keys: BTreeSet<_> =
            selection.job.clone().map_or_else(|| all.collect(), |key| [key].into());
        let readings = self.readings(client, &keys, observed, selection.job.is_some()).await?;
        let status = |(key, reading): (&JobKey, &Arc<JobReading>)| {
            JobStatus::new(key, reading.clone(), observed, &sync, &self.redactor)
        };
        let mut jobs = Vec::from_iter(readings.iter().map(status));
        jobs.sort_by_key(|it| {
            (
                !it.is_down,
                it.health.is_good(),
                matches!(it.sync, SyncState::InSync | SyncState::Unmanaged),
            )
        });
        if let Some(known) = &mut self.known {
            match only {
                Some(keys) => keys.iter().for_each(|key| drop(known.remove(key))),
                None => known.clear(),
            }
            known.extend(readings);
        }

        let owners = BTreeSet::from_iter(jobs.iter().flat_map(|it| &it.owner));
        let is_selected = |owner: &String, namespace: &String| {
            let is_in_namespace = selection.namespace.as_ref().is_none_or(|it| it == namespace);
            owners.contains(owner)
                || (selection.job.is_none()
                    && if selection.owners.is_empty() {
                        is_in_namespace
                    } else {
                        selection.owners.contains(owner)
                    })
        };
        locks.retain(|it| is_selected(&it.owner, &it.namespace));
        let mut sources = observed.sources.clone();
        sources.retain(|it| is_selected(&it.owner, &it.namespace));
        for source in &mut sources {
            source.waiting.retain(|it| {
                is_still_waiting(it, observed)
                    && selection
                        .namespace
                        .as_ref()
                        .is_none_or(|name| *name == it.resource.namespace)
            });
        }
        Ok(ClusterStatus { jobs, sources, locks })
    }

    async fn readings(
        &self,
        client: &Client,
        keys: &BTreeSet<JobKey>,
        observed: &Observed,
        is_detailed: bool,
    ) -> ClientResult<BTreeMap<JobKey, Arc<JobReading>>> {
        let mut fingerprints = self.fingerprints(client, observed).await?;
        let (launches_logged, failures_logged) = (OnceCell::new(), OnceCell::new());
        let variable_secrets = OnceCell::new();
        let still_true = |key: &JobKey, fingerprint: &Fingerprint| {
            let known = self.known.as_ref().and_then(|known| known.get(key));
            known.filter(|it| it.fingerprint == *fingerprint && it.is_at_rest())
        };
        let read = async |key: &JobKey,
                          fingerprint: Fingerprint,
                          view: Option<JobView>|
               -> ClientResult<_> {
            if let Some(known) = still_true(key, &fingerprint)
                && !known.facts.has_new_check_results(client).await
            {
                return Ok((key.clone(), known.clone()));
            }
            let launches = Vec::from_iter(
                fingerprint.stubs.iter().map(|it| &**it).filter(|it| it.id != key.id),
            );
            let mut facts = match view {
                _ if fingerprint.stubs.is_empty() && !observed.jobs.contains_key(key) => {
                    HealthFacts::default()
                }
                Some(view) => HealthFacts::read(client, view, &launches).await?,
                None => {
                    HealthFacts::read(client, JobView::read(client, key).await?, &launches).await?
                }
            };
            facts.unavailable_volume.clone_from(&fingerprint.unavailable_volume);
            if let Some(kind) = facts.lacks() {
                let logged =
                    if kind == EventKind::Launch { &launches_logged } else { &failures_logged };
                facts.recall(key, logged.get_or_try_init(|| read_events(client, kind)).await?);
            }
            let parent = facts.view.job.as_ref().and_then(|job| job.parent_id());
            let owned = JobKey::new(&key.namespace, parent.unwrap_or(&key.id));
            let record = observed.record(&owned);
            let has_messages = is_detailed
                || facts.allocations().any(|it| it.failing_task().is_some())
                || facts.judge(Time::now()).why.is_some()
                || record.is_some_and(|it| it.attempt.phase != JobPhase::Succeeded);
            if let Some(record) = record.filter(|_| has_messages) {
                learn_job_secrets(client, record, &self.redactor).await;
            }
            if has_messages && observed.variables.values().any(|it| it.record.is_some()) {
                variable_secrets
                    .get_or_init(|| learn_variable_secrets(client, &self.redactor))
                    .await;
            }
            for view in facts.views_mut() {
                // A purge takes the versions along, so what their tasks quote can no longer be masked.
                if view.job.is_none() && record.is_some_and(|it| !it.policy.sensitive.is_empty()) {
                    view.allocations.clear();
                }
                self.redactor
                    .learn(|secrets| view.job.iter().for_each(|job| secrets.learn_from(job)));
                hide_replaced_values(view, &owned, observed);
                FailingTasks::default()
                    .prepare(client, &mut view.allocations, &self.redactor)
                    .await;
                view.allocations
                    .iter_mut()
                    .for_each(|alloc| redact_messages(alloc, &self.redactor));
            }
            let revision = match observed.record(key).filter(|it| it.is_owned()) {
                Some(record) => running_commit(client, record, &facts.view).await?,
                None => None,
            };
            let judgement = facts.judge(Time::now());
            Ok((key.clone(), Arc::new(JobReading { facts, judgement, revision, fingerprint })))
        };
        let read_batch = async |batch: Vec<(&JobKey, Fingerprint)>| {
            let changed = batch.iter().filter(|(key, it)| still_true(key, it).is_none());
            let mut views =
                JobView::read_many(client, changed.map(|it| it.0.clone()).collect()).await?;
            try_join_all(batch.into_iter().map(|(key, it)| read(key, it, views.remove(key)))).await
        };
        let mut all = keys.iter().map(|key| (key, fingerprints.remove(key).unwrap_or_default()));
        let batch = || {
            Some(Vec::from_iter(all.by_ref().take(JobView::MOST_IN_ONE_REQUEST)))
                .filter(|it| !it.is_empty())
        };
        let batches = Vec::from_iter(std::iter::from_fn(batch).map(read_batch));
        let readings = stream::iter(batches).buffer_unordered(BATCHES_AT_ONCE).try_concat().await?;
        Ok(readings.into_iter().collect())
    }

    async fn fingerprints(
        &self,
        client: &Client,
        observed: &Observed,
    ) -> ClientResult<BTreeMap<JobKey, Fingerprint>> {
        let mut all = BTreeMap::<_, Fingerprint>::new();
        for stub in observed.jobs.values() {
            let id = if stub.parent_id.is_empty() { &stub.id } else { &stub.parent_id };
            all.entry(JobKey::new(&stub.namespace, id)).or_default().stubs.push(stub.clone());
        }
        for (key, record) in observed.records.iter() {
            all.entry(key.clone()).or_default().record = record.stamp.index;
        }
        let launches = |it: &Arc<JobStub>| (it.periodic || it.parameterized_job) && !it.stop;
        if observed.jobs.values().any(launches) {
            for (job, volume) in UnavailableVolume::by_job(client).await? {
                if observed.jobs.get(&job).is_some_and(launches) {
                    all.entry(job).or_default().unavailable_volume = Some(volume);
                }
            }
        }
        if self.known.is_some() && client.poll_interval().is_some() {
            for alloc in client.all_allocations().await? {
                let (count, index) = &mut all.entry(alloc.top_job_key()).or_default().allocations;
                (*count, *index) = (*count + 1, alloc.modify_index.max(*index));
            }
        }
        Ok(all)
    }
}

async fn read_events(client: &Client, kind: EventKind) -> ClientResult<Vec<LoggedEvent>> {
    let kind = Some(kind);
    match client.logged_events(kind).await? {
        Some(logged) => Ok(logged),
        None => Ok(EventStore(client).read(kind, &mut 0).await?.events),
    }
}

impl JobReading {
    /// Whether its judgement can change only with its fingerprint or its checks.
    fn is_at_rest(&self) -> bool {
        let is_consuls = self.facts.has_unseen_checks && self.judgement.health == Health::Running;

        (self.judgement.why.is_none() || is_consuls) && !self.facts.is_launching()
    }
}

impl JobStatus {
    fn new(
        key: &JobKey,
        reading: Arc<JobReading>,
        observed: &Observed,
        facts: &SyncFacts,
        redactor: &Redactor,
    ) -> Self {
        let stub = observed.jobs.get(key).cloned();
        let record = observed.records.get(key).filter(|it| it.is_owned()).cloned();
        let (sync, why_not) = facts.judge(key);
        // A batch job that has been collected has ended as its record says.
        let collected = record.as_ref().filter(|it| stub.is_none() && it.attempt.runs_once);
        let health = match collected.map(|it| &it.attempt.phase) {
            Some(JobPhase::Succeeded) => Health::Succeeded,
            Some(JobPhase::Failed { .. }) => Health::Failed,
            _ => reading.judgement.health,
        };
        // A hold does not make that any less of an outage. A suspension does: somebody is at work on it.
        let is_meant_to_run = |it: &&JobRecord| {
            !it.attempt.runs_once && !it.attempt.is_in_flight() && !it.operator.suspended
        };
        let drift =
            record.as_deref().filter(is_meant_to_run).and_then(|it| Drift::of(it, observed));
        let gone = drift.filter(|it| *it != Drift::Changed).map(|it| it.describe().to_owned());
        let is_down = health.is_bad() || gone.is_some();
        let why = match (gone.or(reading.judgement.why.clone()), why_not) {
            (Some(health), Some(sync)) if !sync.contains(&health) => {
                Some(format!("{health}; {sync}"))
            }
            (health, sync) => sync.or(health),
        };
        let (why, owner) =
            (why.map(|why| redactor.redact(why)), facts.owner_of(key).map(str::to_owned));
        Self {
            subject: Subject::new(key, redactor),
            stub,
            record,
            owner,
            reading,
            sync,
            health,
            why,
            is_down,
        }
    }

    /// Whether it may change while its record and its entry in the listing stay the same.
    fn may_change_unseen(&self) -> bool {
        !self.reading.is_at_rest()
            || self.launches().next().is_some()
            || self.stub.as_ref().is_some_and(|it| it.periodic || it.parameterized_job)
            || self.record.as_ref().is_some_and(|it| it.attempt.is_in_flight())
    }

    /// Unlike `subject`, it is not masked.
    pub fn key(&self) -> JobKey {
        JobKey::new(&self.subject.key().namespace, &self.subject.key().name)
    }

    /// The jobs that it has launched, and that the cluster still has.
    pub fn launches(&self) -> impl Iterator<Item = &JobStub> {
        self.reading
            .fingerprint
            .stubs
            .iter()
            .map(|it| &**it)
            .filter(|it| it.id != self.subject.key().name)
    }

    /// What its record knows of a commit that has changed it.
    pub fn commit(&self, id: &str) -> Option<&Commit> {
        self.record.as_ref()?.history.iter().map(|it| &it.commit).rfind(|it| it.id == id)
    }

    pub fn active_rollout(&self) -> Option<&Deployment> {
        let view = &self.reading.facts.view;
        view.rollout_of(view.job.as_ref()?.job_modify_index()).filter(|it| it.is_active())
    }

    pub fn next_attempt(&self, now: Time) -> Option<Time> {
        let facts = &self.reading.facts;
        std::iter::once(&facts.view)
            .chain(&facts.launches)
            .filter_map(|it| it.next_attempt(now))
            .min()
    }

    /// It is `None` unless the job is periodic, and the cluster knows of a launch.
    pub fn last_launch(&self) -> Option<Time> {
        let stub = self.stub.as_ref().filter(|it| it.periodic)?;
        let launches =
            self.reading.facts.launches.iter().filter_map(|it| it.job.as_ref()?.submit_time);
        launches.chain(stub.last_launch).max()
    }

    pub fn next_launch(&self, now: Time) -> Option<Time> {
        let job = self.reading.facts.view.job.as_ref().filter(|it| !it.is_stopped())?;
        let awaits_dispatch = job.parameterized_job.is_some() && !job.dispatched;
        job.periodic
            .as_ref()
            .filter(|it| it.is_enabled() && !awaits_dispatch)?
            .schedule()
            .ok()?
            .next_after(now)
    }

    /// How many allocations should be running. It is `None` unless the job is a service that is meant
    /// to run.
    pub fn wanted_running(&self) -> Option<u32> {
        let job = self
            .reading
            .facts
            .view
            .job
            .as_ref()
            .filter(|job| job.kind() == JobKind::Service && !job.is_stopped())?;
        Some(job.task_groups.iter().map(TaskGroup::count).sum())
    }
}
