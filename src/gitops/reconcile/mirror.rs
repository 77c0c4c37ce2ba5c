//! Copies of a target's listings, kept from one pass to the next. From trueup's agent, bringing one up
//! to date takes only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::reader::ClusterReader;
use crate::api::client::ClientResult;
use crate::api::record::{Record, owner_in};
use crate::api::{Checksum, JobStub, ListingPosition};
use crate::gitops::plan::UnreadableRecord;
use crate::gitops::source::map_on_threads;
use crate::model::{JobKey, Variable};

#[derive(Default)]
pub struct JobMirror {
    pub stubs: BTreeMap<JobKey, Arc<JobStub>>,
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
                Some((before, now)) => {
                    self.stubs.extend(listed);
                    if !is_whole(before, now, self.stubs.values().map(|it| it.modify_index)) {
                        continue;
                    }
                }
            }
            self.position = listing.position;
            return Ok(());
        }
    }
}

/// Whether a copy that has taken in the changes between two positions, and now has items with these
/// indexes, is the whole listing.
fn is_whole(
    before: ListingPosition,
    now: ListingPosition,
    indexes: impl Iterator<Item = u64>,
) -> bool {
    before.epoch == now.epoch && Checksum::from_iter(indexes) == now.checksum
}

/// Records by namespace and path.
pub struct RecordMirror<R> {
    records: BTreeMap<(String, String), Arc<R>>,
    position: Option<ListingPosition>,
}

impl<R> Default for RecordMirror<R> {
    fn default() -> Self {
        Self { records: BTreeMap::new(), position: None }
    }
}

impl<R: Record + Send + Sync> RecordMirror<R> {
    /// Returns the records under `prefix`, and adds those that cannot be read to `unreadable`.
    pub async fn read(
        &mut self,
        reader: &dyn ClusterReader,
        prefix: &str,
        unreadable: &mut Vec<UnreadableRecord>,
    ) -> ClientResult<Vec<Arc<R>>> {
        let (changed, position) = self.drop_outdated(reader, prefix).await?;
        let (mut changed, without_items): (Vec<_>, Vec<_>) =
            changed.into_iter().partition(|it| !it.items.is_empty());
        let read = try_join_all(without_items.iter().map(|it| reader.with_items(it))).await?;
        changed.extend(read.into_iter().flatten());
        let decoded = map_on_threads(&changed, |it| R::from_variable(it).map(Arc::new));
        for (variable, record) in changed.into_iter().zip(decoded) {
            match record {
                Ok(record) => {
                    drop(self.records.insert((variable.namespace, variable.path), record))
                }
                Err(error) => {
                    let (location, owner) = (variable.without_items(), owner_in(&variable));
                    unreadable.push(UnreadableRecord { location, owner, error });
                }
            }
        }
        self.position = position;
        Ok(self.records.values().cloned().collect())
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
            if let Some((before, now)) = before.zip(listing.position) {
                if before.epoch != now.epoch {
                    self.records.clear();
                }
                changed.iter().for_each(|it| drop(self.records.remove(&key_of(it))));
                let kept = self.records.values().map(|it| it.stamp().index);
                if !is_whole(before, now, kept.chain(changed.iter().map(|it| it.modify_index))) {
                    continue;
                }
            } else if !self.records.is_empty() {
                let mut known = std::mem::take(&mut self.records);
                changed.retain(|it| {
                    let same = known
                        .remove_entry(&key_of(it))
                        .filter(|(_, own)| own.stamp().index == it.modify_index);
                    same.map(|(key, record)| self.records.insert(key, record)).is_none()
                });
            }
            return Ok((changed, listing.position));
        }
    }
}
