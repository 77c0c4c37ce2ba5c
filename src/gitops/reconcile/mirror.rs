//! Copies of a target's listings, kept from one pass to the next. From trueup's agent, bringing one up
//! to date takes only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::reader::ClusterReader;
use crate::api::client::ClientResult;
use crate::api::record::{JobRecord, Record, owner_in};
use crate::api::{JobStub, ListingPosition};
use crate::gitops::plan::UnreadableRecord;
use crate::gitops::source::map_on_threads;
use crate::model::{JobKey, SharedMap, Variable};

#[derive(Default)]
pub struct JobMirror {
    pub stubs: SharedMap<JobKey, Arc<JobStub>>,
    /// The copy is whole up to here. Without it, the next listing must be whole.
    position: Option<ListingPosition>,
}

impl JobMirror {
    pub async fn refresh(&mut self, reader: &dyn ClusterReader) -> ClientResult<()> {
        loop {
            let before = self.position.take();
            let listing = reader.jobs_changed_after(before.map_or(0, |it| it.index)).await?;
            let listed = listing.items.into_iter().map(|it| (it.key(), Arc::new(it)));
            match before.zip(listing.position) {
                None => self.stubs = listed.collect(),
                Some((mut copy, now)) => {
                    for (key, stub) in listed {
                        self.stubs.get(&key).inspect(|old| copy.checksum.remove(old.modify_index));
                        copy.checksum.add(stub.modify_index);
                        self.stubs.insert(key, stub);
                    }
                    if !is_whole(copy, now) {
                        continue;
                    }
                }
            }
            self.position = listing.position;
            return Ok(());
        }
    }
}

/// Whether a copy that has taken in the changes up to `now`, in its checksum too, is the whole listing.
fn is_whole(copy: ListingPosition, now: ListingPosition) -> bool {
    (copy.epoch, copy.checksum) == (now.epoch, now.checksum)
}

/// Records by namespace and path.
pub type Records<R> = SharedMap<(String, String), Arc<R>>;

/// The jobs' records, by job.
#[derive(Default)]
pub struct JobRecordMirror {
    mirror: RecordMirror<JobRecord>,
    by_job: SharedMap<JobKey, Arc<JobRecord>>,
    /// What `by_job` was made from.
    by_path: Records<JobRecord>,
}

impl JobRecordMirror {
    pub async fn read(
        &mut self,
        reader: &dyn ClusterReader,
        unreadable: &mut Vec<UnreadableRecord>,
    ) -> ClientResult<SharedMap<JobKey, Arc<JobRecord>>> {
        let now = self.mirror.read(reader, JobRecord::PATH_PREFIX, unreadable).await?;
        let before = std::mem::replace(&mut self.by_path, now.clone());
        if before.is_empty() {
            self.by_job = now.values().map(|it| (it.job.clone(), it.clone())).collect();
        } else {
            for path in now.changed_keys(&before) {
                before.get(path).and_then(|old| self.by_job.remove(&old.job));
                now.get(path).inspect(|new| self.by_job.insert(new.job.clone(), Arc::clone(new)));
            }
        }
        Ok(self.by_job.clone())
    }
}

pub struct RecordMirror<R> {
    records: Records<R>,
    position: Option<ListingPosition>,
}

impl<R> Default for RecordMirror<R> {
    fn default() -> Self {
        Self { records: Records::default(), position: None }
    }
}

impl<R: Record + Send + Sync> RecordMirror<R> {
    /// Returns the records under `prefix`, and adds those that cannot be read to `unreadable`.
    pub async fn read(
        &mut self,
        reader: &dyn ClusterReader,
        prefix: &str,
        unreadable: &mut Vec<UnreadableRecord>,
    ) -> ClientResult<Records<R>> {
        let (changed, mut position) = self.drop_outdated(reader, prefix).await?;
        let (mut changed, without_items): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|it| !it.items.is_empty());
        let read = try_join_all(without_items.iter().map(|it| reader.with_items(it))).await?;
        changed.extend(read.into_iter().flatten());
        let decoded = map_on_threads(&changed, |it| R::from_variable(it).map(Arc::new));
        for (variable, record) in changed.into_iter().zip(decoded) {
            match record {
                Ok(record) => self.records.insert((variable.namespace, variable.path), record),
                Err(error) => {
                    let (location, owner) = (variable.without_items(), owner_in(&variable));
                    unreadable.push(UnreadableRecord { location, owner, error });
                    // The next read must find it again.
                    position = None;
                }
            }
        }
        self.position = position;
        Ok(self.records.clone())
    }

    /// Returns the variables that have yet to be decoded, and the position that the copy then has.
    async fn drop_outdated(
        &mut self,
        reader: &dyn ClusterReader,
        prefix: &str,
    ) -> ClientResult<(Vec<Variable>, Option<ListingPosition>)> {
        let key_of = |it: &Variable| (it.namespace.clone(), it.path.clone());
        loop {
            let before = self.position.take();
            let after = before.map_or(0, |it| it.index);
            let wants_items = after > 0 || self.records.is_empty();
            let listing = reader.variables_changed_after(after, prefix, wants_items).await?;
            let mut changed = listing.items;
            if let Some((mut copy, now)) = before.zip(listing.position) {
                if copy.epoch != now.epoch {
                    self.records = Records::default();
                }
                for it in &changed {
                    self.records
                        .remove(&key_of(it))
                        .inspect(|old| copy.checksum.remove(old.stamp().index));
                    copy.checksum.add(it.modify_index);
                }
                if !is_whole(copy, now) {
                    continue;
                }
            } else if !self.records.is_empty() {
                let listed =
                    BTreeMap::from_iter(changed.iter().map(|it| (key_of(it), it.modify_index)));
                for (key, own) in self.records.clone().iter() {
                    if listed.get(key) != Some(&own.stamp().index) {
                        self.records.remove(key);
                    }
                }
                changed.retain(|it| !self.records.contains_key(&key_of(it)));
            }
            return Ok((changed, listing.position));
        }
    }
}
