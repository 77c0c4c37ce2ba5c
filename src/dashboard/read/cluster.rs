//! The status of every job. It is read for as long as the dashboard runs, so the overview never waits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use super::target::Target;
use crate::api::client::Changes;
use crate::api::record::{Commit, SourceRecord};
use crate::api::{NodeSummary, PullProgress};
use crate::dashboard::feed::{Latest, Reader};
use crate::gitops::lock_state::LockState;
use crate::gitops::nodes;
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::Health;
use crate::gitops::status::{ClusterStatus, JobStatus, StatusReader};
use crate::gitops::sync::SyncState;
use crate::gitops::watch::Revisions;
use crate::model::{DEFAULT_NAMESPACE, JobKey, Redacted, short_id};

/// A pull's progress and a judgement that depends on the time signal no change.
const WHILE_ROLLING: Duration = Duration::from_millis(500);
const MAX_TROUBLES: usize = 5;
const AT_REST: Duration = Duration::from_secs(5);

/// What the overview counts and filters by. Each job is in one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Failing,
    Rolling,
    Attention,
    Live,
}

pub struct Cluster {
    /// The troubled jobs come first.
    pub jobs: Vec<JobStatus>,
    pub counts: BTreeMap<Group, usize>,
    /// By owner.
    pub sources: BTreeMap<String, SourceStatus>,
    pub namespaces: BTreeSet<Redacted>,
    pub pulls: Vec<PullProgress>,
    pub nodes_down: Vec<NodeSummary>,
    /// By the namespace as it is shown, and by [`address_of`].
    positions: BTreeMap<(String, String), usize>,
}

#[derive(Default)]
pub struct SourceStatus {
    pub record: Option<SourceRecord>,
    pub lock: Option<LockState>,
    /// The applied commit's author and subject are known only if it has changed a job.
    pub commit: Option<Commit>,
    pub jobs: usize,
}

/// What an address calls the job. A name that has a secret in it gets a number too, since others may look the same.
pub fn address_of(job: &JobStatus) -> String {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let (key, subject) = (job.key(), &job.subject);
    match *subject.label == key.id && *subject.namespace == key.namespace {
        true => key.id,
        false => format!("{}~{:x}", subject.label, HASHER.hash_one((key.namespace, key.id))),
    }
}

impl Group {
    pub const ALL: [Self; 4] = [Self::Failing, Self::Rolling, Self::Attention, Self::Live];

    pub fn of(job: &JobStatus) -> Self {
        let is_crashing = job.reading.judgement.trouble.as_ref().is_some_and(|it| it.is_certain());
        let awaits_promotion =
            job.active_rollout().is_some_and(|it| it.canaries_are_ready() && !it.auto_promotes());
        match job.sync {
            _ if job.is_down || job.health == Health::Progressing && is_crashing => Self::Failing,
            _ if awaits_promotion => Self::Attention,
            _ if job.health == Health::Progressing => Self::Rolling,
            SyncState::InSync | SyncState::Unmanaged if job.health.is_good() => Self::Live,
            _ => Self::Attention,
        }
    }
}

impl SourceStatus {
    /// What is wrong with it, in the words of `trueup status`.
    pub fn troubles(&self) -> Vec<String> {
        let dead = self.lock.iter().flat_map(|it| &it.holder).filter(|it| it.has_died());
        let dead =
            dead.map(|it| format!("its watcher, process {} on {}, has died", it.pid, it.host));
        let stale = self
            .lock
            .iter()
            .map(|it| it.staleness_in_words().join("; "))
            .filter(|it| !it.is_empty());
        let of_watcher = dead.chain(stale);
        let record = self.record.as_ref();
        let rollback = record.and_then(|it| it.state.rollback.as_ref());
        let rollback = rollback
            .map(|it| format!("it was rolled back to {}, and is held there", short_id(&it.commit)));
        // A job's own row says what it is waiting for.
        let waiting =
            record.iter().flat_map(|it| &it.waiting).filter(|it| it.resource.as_job().is_none());
        let waiting = waiting.map(|it| format!("{} is waiting: {}", it.resource, it.why));
        of_watcher.chain(rollback).chain(waiting).take(MAX_TROUBLES).collect()
    }
}

impl Cluster {
    fn new(status: ClusterStatus, pulls: Vec<PullProgress>, nodes_down: Vec<NodeSummary>) -> Self {
        let ClusterStatus { mut jobs, sources: mut records, locks } = status;
        jobs.sort_by_cached_key(Group::of);
        let (mut sources, mut counts) = (BTreeMap::<_, SourceStatus>::new(), BTreeMap::new());
        records.sort_by_key(|it| it.stamp.index);
        for record in records {
            let source = sources.entry(record.owner.clone()).or_default();
            source.record = Some(record);
        }
        for lock in locks {
            let source = sources.entry(lock.owner.clone()).or_default();
            source.lock = Some(lock);
        }
        for job in &jobs {
            *counts.entry(Group::of(job)).or_default() += 1;
            let Some(source) = job.owner.clone().map(|it| sources.entry(it).or_default()) else {
                continue;
            };
            source.jobs += 1;
            let applied = source.record.as_ref().and_then(|it| it.state.applied.last());
            if let (Some(applied), None) = (applied, &source.commit) {
                source.commit = job.commit(&applied.id).cloned();
            }
        }
        let names = jobs.iter().map(|it| (it.subject.namespace.to_string(), address_of(it)));
        let namespaces = jobs.iter().map(|it| it.subject.namespace.clone()).collect();
        Self {
            positions: names.zip(0..).collect(),
            namespaces,
            jobs,
            counts,
            sources,
            pulls,
            nodes_down,
        }
    }

    /// An empty namespace is the default one.
    pub fn find(&self, namespace: &str, id: &str) -> Option<&JobStatus> {
        let namespace = if namespace.is_empty() { DEFAULT_NAMESPACE } else { namespace };
        Some(&self.jobs[*self.positions.get(&(namespace.to_owned(), id.to_owned()))?])
    }

    pub fn job(&self, key: &JobKey) -> Option<&JobStatus> {
        // A name that is masked is not in the index.
        self.find(&key.namespace, &key.id).or_else(|| self.jobs.iter().find(|it| it.key() == *key))
    }
}

pub struct ClusterReader {
    target: Target,
    status: StatusReader,
    changes: Changes,
    is_rolling: bool,
    revisions: Revisions,
    /// Those whose secrets have been learned.
    intents: Vec<Arc<Intent>>,
}

impl ClusterReader {
    pub fn new(target: Target, revisions: Revisions) -> Self {
        let status = StatusReader::for_watching(target.redactor.clone());
        Self {
            changes: target.client.changes_with_tasks(),
            target,
            status,
            is_rolling: false,
            revisions,
            intents: Vec::new(),
        }
    }
}

#[async_trait(?Send)]
impl Reader for ClusterReader {
    type Value = Cluster;
    const KEPT: Duration = Duration::MAX;

    async fn read(&mut self) -> Result<Cluster, Redacted> {
        let (Target { client, selection, redactor }, intents) =
            (&self.target, self.revisions.intents());
        let new =
            intents.iter().filter(|it| !self.intents.iter().any(|known| Arc::ptr_eq(known, it)));
        new.for_each(|it| it.share_secrets(redactor));
        self.intents = intents;
        let status = self.status.read(client, selection).await.map_err(|it| it.message)?;
        let down = nodes::down(client).await.map_err(|it| self.target.failure(it))?;
        self.is_rolling = status.jobs.iter().any(|it| it.health == Health::Progressing);
        let may_pull = status.jobs.iter().any(|it| it.reading.facts.view.may_be_pulling());
        let pulls = if may_pull { client.pulls().await.ok().flatten() } else { None };
        self.is_rolling |= pulls.as_ref().is_some_and(|it| !it.is_empty());
        Ok(Cluster::new(status, pulls.unwrap_or_default(), down))
    }

    fn interval(&self, took: Duration) -> Duration {
        if self.is_rolling { WHILE_ROLLING } else { (took * 10).clamp(AT_REST, AT_REST * 4) }
    }

    async fn changed(&mut self) {
        self.changes.next().await;
    }
}

/// One job, as the cluster's feed has it.
pub struct FollowedJob {
    pub target: Target,
    pub key: JobKey,
    pub cluster: watch::Receiver<Latest<Cluster>>,
}

impl FollowedJob {
    pub fn status(&self) -> Result<JobStatus, Redacted> {
        let cluster = self.cluster.borrow().value.clone();
        let status = cluster.and_then(|it| it.job(&self.key).cloned());
        status.ok_or_else(|| self.target.redactor.redact("the job is gone"))
    }
}
