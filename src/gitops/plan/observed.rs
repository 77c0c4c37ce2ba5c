//! The state of the cluster that a plan is made against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::intent::Items;
use crate::api::JobStub;
use crate::api::record::{
    JobPhase, JobRecord, PreviewsRecord, RecordError, ResourceRecord, SourceRecord,
};
use crate::model::ClusterObject;
use crate::model::{Deployment, DynamicVolume, Job, JobKey, ResourceKey, SharedMap, Variable};

/// What a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub jobs: SharedMap<JobKey, Arc<JobStub>>,
    /// The records of every source's jobs.
    pub records: SharedMap<JobKey, Arc<JobRecord>>,
    /// If it is set, `jobs` and `records` have only these keys, and the rest is in these listings.
    pub only: Option<(BTreeSet<JobKey>, JobListings)>,
    /// Filled in only for the jobs whose record does not prove that they are in sync.
    pub details: BTreeMap<JobKey, JobDetail>,
    /// Every variable that has a record or is wanted.
    pub variables: BTreeMap<ResourceKey, SeenVariable>,
    /// The same for volumes.
    pub volumes: BTreeMap<ResourceKey, SeenVolume>,
    pub objects: BTreeMap<ResourceKey, SeenObject>,
    /// The variables in the namespaces that the source owns and no longer has.
    pub left_in_namespaces: Vec<Variable>,
    /// This source's record. There are several only after two first runs have raced, or a run has
    /// crashed while it moved the record to another namespace.
    pub sources: Vec<SourceRecord>,
    pub previews: Option<PreviewsRecord>,
    pub unreadable: Vec<UnreadableRecord>,
    /// No job has been purged or collected after this index. It is read only if a batch job's
    /// submission is in doubt.
    pub latest_job_deletion: u64,
}

/// Every job that a cluster lists, and every job's record.
#[derive(Clone, Debug, Default)]
pub struct JobListings {
    pub jobs: SharedMap<JobKey, Arc<JobStub>>,
    pub records: SharedMap<JobKey, Arc<JobRecord>>,
}

impl JobListings {
    /// The jobs whose entry or record differs between the two.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a JobKey> {
        let records = self.records.changed_keys(&earlier.records);
        self.jobs.changed_keys(&earlier.jobs).into_iter().chain(records)
    }
}

impl Observed {
    /// Leaves out every other job and its record.
    pub fn keep_only(&mut self, keys: BTreeSet<JobKey>) {
        let listings = self.listings();
        (self.jobs, self.records) = (self.jobs.only(&keys), self.records.only(&keys));
        self.only = Some((keys, listings));
    }

    /// Undoes `keep_only`, and keeps what has been read since.
    pub fn with_every_job(&self) -> Self {
        let JobListings { mut jobs, records } = self.listings();
        for key in self.only.iter().flat_map(|(keys, _)| keys) {
            jobs.remove(key);
            self.jobs.get(key).inspect(|it| jobs.insert(key.clone(), Arc::clone(it)));
        }
        Self { jobs, records, only: None, ..self.clone() }
    }

    pub fn listings(&self) -> JobListings {
        match &self.only {
            Some((_, listings)) => listings.clone(),
            None => JobListings { jobs: self.jobs.clone(), records: self.records.clone() },
        }
    }

    /// The namespaces in which a job has such a record, even a job that is left out.
    pub fn namespaces_with(&self, is_wanted: impl Fn(&JobRecord) -> bool) -> Vec<String> {
        let records = self.listings().records;
        let has_one = |name: &&String| {
            records.with_prefix(name, String::new()).any(|(_, record)| is_wanted(record))
        };
        records.namespaces().filter(has_one).cloned().collect()
    }

    pub fn record(&self, job: &JobKey) -> Option<&JobRecord> {
        self.records.get(job).map(|it| &**it)
    }

    /// The source's record. There are several copies while it moves to another namespace.
    pub fn newest_source(&self) -> Option<&SourceRecord> {
        self.sources.iter().max_by_key(|record| record.stamp.index)
    }

    /// The hash of the spec or file that was last applied, unless the resource has been removed.
    pub fn recorded_hash(&self, resource: &ResourceKey) -> Option<&str> {
        match resource.as_job() {
            Some(job) => {
                let attempt = &self.records.get(&job)?.attempt;
                (!matches!(attempt.phase, JobPhase::Removing | JobPhase::Removed))
                    .then_some(&*attempt.spec_hash)
            }
            None => self.resource(resource).0.filter(|it| !it.removing).map(|it| &*it.file_hash),
        }
    }

    /// The record of anything but a job, and the resource's modify index; zero if it does not exist.
    pub fn resource(&self, key: &ResourceKey) -> (Option<&ResourceRecord>, u64) {
        let variable = self.variables.get(key).map(|it| (it.record.as_ref(), it.index));
        let volume = || {
            self.volumes
                .get(key)
                .map(|it| (it.record.as_ref(), it.volume.as_ref().map_or(0, |it| it.modify_index)))
        };
        let object = || self.objects.get(key).map(|it| (it.record.as_ref(), it.index));
        variable.or_else(volume).or_else(object).unwrap_or_default()
    }

    /// The records of every source's resources other than jobs.
    pub fn resource_records(&self) -> impl Iterator<Item = &ResourceRecord> {
        self.variables
            .values()
            .flat_map(|it| &it.record)
            .chain(self.volumes.values().flat_map(|it| &it.record))
            .chain(self.objects.values().flat_map(|it| &it.record))
    }

    /// The record at this location, if there is one and it cannot be read.
    pub fn unreadable_at(&self, location: &Variable) -> Option<&UnreadableRecord> {
        let wanted = (&location.namespace, &location.path);
        self.unreadable.iter().find(|it| (&it.location.namespace, &it.location.path) == wanted)
    }

    pub fn unreadable_record_of(&self, job: &JobKey) -> Option<&UnreadableRecord> {
        // There is nearly never one, and a record's location takes time to work out.
        self.unreadable.first().and_then(|_| self.unreadable_at(&JobRecord::variable_for(job)))
    }

    pub fn records_of<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a JobRecord> {
        self.records.values().map(|it| &**it).filter(move |record| record.policy.owner == owner)
    }

    pub fn variable_records_of<'a>(
        &'a self,
        owner: &'a str,
    ) -> impl Iterator<Item = &'a ResourceRecord> {
        self.variables.values().flat_map(|it| &it.record).filter(move |it| it.owner == owner)
    }

    /// Whether nothing of the job runs, and some of it waits for a node.
    pub fn is_only_queued(&self, job: &JobKey) -> bool {
        let stub = self.jobs.get(job).filter(|stub| !stub.stop && !self.is_active(job));
        stub.is_some_and(|stub| stub.job_summary.summary.values().any(|it| it.queued > 0))
    }

    /// Whether the job has allocations that run, or may start some by itself.
    pub fn is_active(&self, job: &JobKey) -> bool {
        self.jobs.get(job).filter(|stub| !stub.stop).is_some_and(|stub| {
            let mut groups = stub.job_summary.summary.values();
            stub.periodic || stub.parameterized_job || groups.any(|it| it.running + it.starting > 0)
        })
    }
}

/// A job in full, as the cluster stores it, and its deployments.
#[derive(Clone, Debug, Default)]
pub struct JobDetail {
    pub job: Job,
    pub deployments: Vec<Deployment>,
}

/// What a cluster has at one variable's path.
#[derive(Clone, Default)]
pub struct SeenVariable {
    pub record: Option<ResourceRecord>,
    /// The variable's modify index, or zero if it does not exist.
    pub index: u64,
    /// The variable's items, or `None` if they were not needed or the token may not read them.
    pub items: Option<Items>,
    pub reverted: Option<crate::model::Reversion>,
    /// The token may not list it, so `index` is the one in its record.
    pub is_hidden: bool,
}

impl std::fmt::Debug for SeenVariable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at index {}", self.record, self.index)
    }
}

#[derive(Clone, Debug, Default)]
pub struct SeenVolume {
    pub record: Option<ResourceRecord>,
    pub volume: Option<DynamicVolume>,
}

#[derive(Clone, Debug, Default)]
pub struct SeenObject {
    pub record: Option<ResourceRecord>,
    pub object: Option<ClusterObject>,
    /// The object's modify index, or zero if it does not exist.
    pub index: u64,
    /// Why the token may not read it. `index` is then the one in its record.
    pub denial: Option<String>,
}

/// A record that is damaged, or in a newer format. It stops only what it is about.
#[derive(Clone, Debug)]
pub struct UnreadableRecord {
    /// The record's variable, without its items.
    pub location: Variable,
    pub owner: Option<String>,
    pub error: RecordError,
}
