//! Reads as much of a cluster as a plan needs. Jobs that are in sync cost no request of their own.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::error::ReconcileError;
use super::mirror::{JobMirror, JobRecordMirror, RecordMirror};
use super::reader::ClusterReader;
use crate::api::JobStub;
use crate::api::client::{ClientError, ClientResult};
use crate::api::record::{
    JobPhase, JobRecord, PreviewsRecord, Record, ResourceRecord, SourceRecord,
};
use crate::gitops::plan::SeenObject;
use crate::gitops::plan::{Intent, Observed, Scope, SeenVariable, SeenVolume};
use crate::model::ResourceKind;
use crate::model::{JobKey, ResourceKey, Variable};

/// A plan from a torn read is still safe to execute, because every write is a compare-and-set.
const MAX_REREADS: usize = 3;

/// Remembers records and listed jobs between passes, and reads again only those that have changed.
#[derive(Default)]
pub struct Observer {
    sources: RecordMirror<SourceRecord>,
    previews: RecordMirror<PreviewsRecord>,
    jobs: JobRecordMirror,
    variables: RecordMirror<ResourceRecord>,
    volumes: RecordMirror<ResourceRecord>,
    objects: RecordMirror<ResourceRecord>,
    listed_jobs: JobMirror,
    is_warm: bool,
}

/// Takes the listings and the records, and says which jobs to look at, unless it is all of them.
pub type ChooseJobs<'a> = &'a (dyn Fn(&Observed) -> Option<BTreeSet<JobKey>> + Sync);

impl Observer {
    /// An intent without an owner stands for every source, as `status` needs.
    pub async fn observe(
        &mut self,
        reader: &dyn ClusterReader,
        intent: &Intent,
    ) -> Result<Observed, ReconcileError> {
        self.observe_only(reader, intent, &|_| None).await
    }

    pub async fn observe_only(
        &mut self,
        reader: &dyn ClusterReader,
        intent: &Intent,
        choose: ChooseJobs<'_>,
    ) -> Result<Observed, ReconcileError> {
        self.warm_up(reader).await?;
        let mut observed = self.read(reader, intent, choose).await?;
        for _ in 0..MAX_REREADS {
            if !is_torn(reader, &observed).await? {
                break;
            }
            observed = self.read(reader, intent, choose).await?;
        }
        Ok(observed)
    }

    /// Reads the two long listings side by side. The reads that must be in order then take only what
    /// has changed since.
    pub async fn warm_up(&mut self, reader: &dyn ClusterReader) -> ClientResult<()> {
        if !std::mem::replace(&mut self.is_warm, true) && reader.lists_changes() {
            let unreadable = &mut Vec::new();
            tokio::try_join!(self.jobs.read(reader, unreadable), self.listed_jobs.refresh(reader))?;
        }
        Ok(())
    }

    async fn read(
        &mut self,
        reader: &dyn ClusterReader,
        intent: &Intent,
        choose: ChooseJobs<'_>,
    ) -> Result<Observed, ReconcileError> {
        let is_for_all = intent.owner.is_empty();
        let mut observed = Observed::default();
        // The source's record is read first. If it names this run's commit already, every write
        // that an older run may still make has been announced in the records that are read next.
        let path = SourceRecord::path_of(&intent.owner);
        let prefix = if is_for_all { SourceRecord::PATH_PREFIX } else { &path };
        let sources = self.sources.read(reader, prefix, &mut observed.unreadable).await?;
        observed.sources = sources.values().map(|it| SourceRecord::clone(it)).collect();
        if let Some(own) = observed.unreadable.pop().filter(|_| !is_for_all) {
            return Err(own.error.into());
        }
        let source = intent.preview.as_ref().map_or(&intent.name, |it| &it.source);
        if !source.is_empty() {
            let (path, mut unreadable) = (PreviewsRecord::variable_for(source).path, Vec::new());
            let previews = self.previews.read(reader, &path, &mut unreadable).await?;
            observed.previews = previews.values().last().map(|it| PreviewsRecord::clone(it));
            if let Some(list) = unreadable.pop().filter(|_| intent.preview.is_some()) {
                return Err(list.error.into());
            }
        }
        // Records are read before jobs. A job that is registered in between then looks newer than
        // its record, which is checked, rather than missing, which would be acted on.
        let unreadable = &mut observed.unreadable;
        observed.records = self.jobs.read(reader, unreadable).await?;
        let copy = |record: &ResourceRecord| Some(record.clone());
        let variables = self.variables.read(reader, ResourceRecord::PATH_PREFIX, unreadable);
        for record in variables.await?.values() {
            observed.variables.entry(record.key()).or_default().record = copy(record);
        }
        let volumes = self.volumes.read(reader, ResourceRecord::VOLUME_PREFIX, unreadable);
        for record in volumes.await?.values() {
            observed.volumes.entry(record.key()).or_default().record = copy(record);
        }
        let objects = self.objects.read(reader, ResourceRecord::OBJECT_PREFIX, unreadable);
        for record in objects.await?.values() {
            observed.objects.entry(record.key()).or_default().record = copy(record);
        }
        let own = observed.namespaces_with(|it| is_for_all || it.policy.owner == intent.owner);
        let namespaces = BTreeSet::from_iter(
            intent.jobs.namespaces().chain(&own).chain(intent.preview.iter().map(|it| &it.name)),
        );
        try_join_all(namespaces.into_iter().map(|name| reader.check_visibility(name))).await?;
        self.listed_jobs.refresh(reader).await?;
        observed.jobs = self.listed_jobs.stubs.clone();
        match choose(&observed) {
            Some(jobs) => {
                let intent = intent.with_only(&jobs);
                observed.keep_only(jobs);
                read_details(reader, &intent, &mut observed).await?;
            }
            None => read_details(reader, intent, &mut observed).await?,
        }

        let is_in_doubt = |record: &Arc<JobRecord>| {
            record.attempt.runs_once
                && record.attempt.phase == JobPhase::Submitting
                && !observed.jobs.contains_key(&record.job)
        };
        if observed.records.values().any(is_in_doubt) {
            observed.latest_job_deletion = reader.latest_job_deletion().await?;
        }
        read_variables(reader, intent, &mut observed.variables).await?;
        read_volumes(reader, intent, &mut observed.volumes).await?;
        read_objects(reader, intent, &mut observed).await?;
        Ok(observed)
    }
}

/// Whether another run has written to a resource after its record was read. The resource would then
/// seem to have no owner or to have drifted, and its secret fields would not be known.
async fn is_torn(reader: &dyn ClusterReader, observed: &Observed) -> ClientResult<bool> {
    let jobs = observed.details.iter().filter_map(|(key, detail)| {
        let index = observed.record(key).map_or(0, |record| record.stamp.index);
        (detail.job.job_modify_index() > index).then(|| (JobRecord::variable_for(key), index))
    });
    let others = observed
        .variables
        .keys()
        .chain(observed.volumes.keys())
        .chain(observed.objects.keys())
        .filter_map(|key| {
            let (record, seen_index) = observed.resource(key);
            let index = record.map_or(0, |record| record.stamp.index);
            (seen_index > index).then(|| (ResourceRecord::variable_for(key), index))
        });
    let newer = jobs.chain(others).filter(|it| observed.unreadable_at(&it.0).is_none());
    let newer = BTreeMap::from_iter(newer.map(|(at, index)| ((at.namespace, at.path), index)));
    if newer.is_empty() {
        return Ok(false);
    }
    let listed = reader.variables_under(Variable::RESERVED_PREFIX, false).await?;
    Ok(listed.into_iter().any(|it| {
        newer.get(&(it.namespace, it.path)).is_some_and(|index| *index != it.modify_index)
    }))
}

/// Reads in full the jobs whose record does not prove that they are in sync, and those that may be
/// stopped or replaced.
async fn read_details(
    reader: &dyn ClusterReader,
    intent: &Intent,
    observed: &mut Observed,
) -> ClientResult<()> {
    let is_settled = |key: &JobKey| {
        observed.record(key).is_none_or(|it| it.attempt.phase == JobPhase::Succeeded)
    };
    let wanted = BTreeSet::from_iter(intent.variables.iter().map(|it| it.key()));
    let drops_a_variable = observed
        .variable_records_of(&intent.owner)
        .any(|it| it.prune && !wanted.contains(&it.key()));
    let adds_a_writer = intent.sole_writers().any(|(key, ..)| !observed.jobs.contains_key(key));
    let is_needed = |&(key, stub): &(&JobKey, &Arc<JobStub>)| {
        let record = observed.record(key);
        let is_intact = record.is_some_and(|it| {
            it.attempt.baseline.job_index == stub.job_modify_index
                && it.attempt.phase == JobPhase::Succeeded
        });
        match (intent.jobs.get(key), record) {
            (Some(wanted), Some(record)) => {
                // `--retry` submits an unchanged service again if nothing of it runs.
                let is_down = !wanted.job.kind().is_batch()
                    && stub.running() == 0
                    && wanted.job.task_groups.iter().any(|group| group.count() > 0);
                !is_intact
                    || is_down
                    || wanted.has_dead_group(stub)
                    || record.policy.owner != intent.owner
                    || record.attempt.spec_hash != wanted.spec_hash
                    || record.attempt.autoscaled != wanted.autoscaled_groups()
            }
            (Some(_), None) => true,
            (None, Some(record)) if intent.owner.is_empty() => record.is_owned() && !is_intact,
            (None, Some(record)) => {
                let may_go = record.policy.prune
                    || intent.scope == Scope::Destroy
                    || drops_a_variable
                    || adds_a_writer
                    || intent.namesakes_of(key, &record.policy.file).next().is_some();
                record.policy.owner == intent.owner && record.is_owned() && may_go
            }
            (None, None) => false,
        }
    };
    let needed = observed.jobs.iter().filter(is_needed);
    let needed = Vec::from_iter(needed.map(|(key, _)| (key.clone(), !is_settled(key))));
    let details = reader.details(&needed).await?;
    for ((key, _), detail) in needed.into_iter().zip(details) {
        match (detail, observed.jobs.get_mut(&key).map(Arc::make_mut)) {
            (Some(detail), Some(stub)) => {
                // The plan compares with this version, so this is the one that it may replace.
                (stub.job_modify_index, stub.stop) =
                    (detail.job.job_modify_index(), detail.job.is_stopped());
                observed.details.insert(key, detail);
            }
            _ => drop(observed.jobs.remove(&key)),
        }
    }
    Ok(())
}

/// Reads the variables that the source wants or owns. Their items are read only if the record does
/// not prove that they are in sync.
async fn read_variables(
    reader: &dyn ClusterReader,
    intent: &Intent,
    variables: &mut BTreeMap<ResourceKey, SeenVariable>,
) -> ClientResult<()> {
    let hashes = BTreeMap::from_iter(intent.variables.iter().map(|it| (it.key(), it.file_hash())));
    hashes.keys().for_each(|key| _ = variables.entry(key.clone()).or_default());
    let read = async |(key, seen): (&ResourceKey, &mut SeenVariable)| {
        let (record, hash) = (seen.record.as_ref(), hashes.get(key));
        if hash.is_none() && record.is_none_or(|it| it.owner != intent.owner) {
            return Ok(());
        }
        let listed = reader.variables_under(&key.name, false).await?;
        let is_it = |it: &&Variable| (&it.namespace, &it.path) == (&key.namespace, &key.name);
        let Some(found) = listed.iter().find(is_it) else {
            let named = Variable {
                namespace: key.namespace.clone(),
                path: key.name.clone(),
                ..Variable::default()
            };
            if let Some(record) = record.filter(|it| it.written_index != 0)
                && reader.may_hide(&named).await?
            {
                (seen.index, seen.is_hidden) = (record.written_index, true);
            }
            return Ok(());
        };
        (seen.index, seen.reverted) = (found.modify_index, found.reverted.clone());
        if record.zip(hash).is_some_and(|(record, hash)| record.proves_in_sync(hash, seen.index)) {
            return Ok(());
        }
        match reader.with_items(found).await {
            // A token that only plans need not be able to read secrets.
            Err(ClientError::Denied { .. }) => {}
            read => {
                (seen.index, seen.items) =
                    read?.map_or((0, None), |it| (it.modify_index, Some(it.items)))
            }
        }
        Ok(())
    };
    try_join_all(variables.iter_mut().map(read)).await.map(drop)
}

/// Reads the volumes that the source wants or owns.
async fn read_volumes(
    reader: &dyn ClusterReader,
    intent: &Intent,
    volumes: &mut BTreeMap<ResourceKey, SeenVolume>,
) -> ClientResult<()> {
    let own = volumes.values().flat_map(|it| &it.record).filter(|it| it.owner == intent.owner);
    let keys = Vec::from_iter(
        own.map(|it| it.key()).chain(intent.volumes.iter().map(|it| it.volume.key())),
    );
    if !keys.is_empty() {
        for volume in reader.volumes(&keys).await? {
            let seen = volumes.entry(volume.key()).or_default();
            seen.volume = Some(volume);
        }
    }
    Ok(())
}

/// Reads the namespaces, node pools, ACL policies and CSI volumes that the source wants or owns.
async fn read_objects(
    reader: &dyn ClusterReader,
    intent: &Intent,
    observed: &mut Observed,
) -> ClientResult<()> {
    let wanted = BTreeSet::from_iter(intent.objects.iter().map(|it| &it.object.key));
    wanted.iter().for_each(|key| _ = observed.objects.entry((*key).clone()).or_default());
    let is_own =
        |seen: &SeenObject| seen.record.as_ref().is_some_and(|it| it.owner == intent.owner);
    let read = async |(key, seen): (&ResourceKey, &mut SeenObject)| {
        match reader.object(key).await {
            // A token that only plans need not be able to read every policy.
            Err(denial @ ClientError::Denied { .. }) => {
                (seen.index, seen.denial) = (
                    seen.record.as_ref().map_or(0, |it| it.written_index),
                    Some(denial.to_string()),
                );
            }
            read => {
                seen.object = read?;
                seen.index = seen.object.as_ref().map_or(0, |it| it.modify_index);
            }
        }
        ClientResult::Ok(())
    };
    try_join_all(
        observed
            .objects
            .iter_mut()
            .filter(|(key, seen)| wanted.contains(key) || is_own(seen))
            .map(read),
    )
    .await?;
    let may_go = |(key, seen): &(&ResourceKey, &SeenObject)| {
        key.kind == ResourceKind::Namespace
            && is_own(seen)
            && (!wanted.contains(key) || intent.scope == Scope::Destroy)
    };
    let going = BTreeSet::from_iter(observed.objects.iter().filter(may_go).map(|it| &it.0.name));
    if !going.is_empty() {
        observed.left_in_namespaces = reader.variables_under("", false).await?;
        observed.left_in_namespaces.retain(|it| going.contains(&it.namespace));
    }
    Ok(())
}
