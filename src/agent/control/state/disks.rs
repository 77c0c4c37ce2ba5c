//! Where each slot's sticky data is. A disk belongs to its slot and not to an allocation, so it
//! outlasts versions, drains and garbage collection. A node deletes one only when it is told to.

use std::collections::BTreeMap;

use super::{Disk, JobEntry, Rejection, Slot, State};
use crate::api::AssignedDisks;
use crate::model::{AllocId, Allocation, JobKey, Node, NodeId, TaskGroup};

impl JobEntry {
    fn is_sticky(&self, alloc: &Allocation) -> bool {
        let version = self.version_at(alloc.spec_index);
        version.and_then(|it| it.job.group(&alloc.task_group)).is_some_and(TaskGroup::is_sticky)
    }

    fn migrates(&self, group: &str, slot: &Slot) -> bool {
        matches!(slot, Slot::Numbered(_))
            && self.current.job.group(group).is_some_and(TaskGroup::migrates_data)
    }

    /// Whether the slot of this canary has data, which the canary lacks. It is then not promoted.
    pub(super) fn has_data_for(&self, canary: &Allocation) -> bool {
        !self.current.job.kind().is_system()
            && self.is_sticky(canary)
            && !self.disks_of(&canary.task_group, &Slot::Numbered(canary.slot())).is_empty()
    }
}

impl State {
    /// Gives a sticky allocation its slot's disk on its node, which is new if there was none. A
    /// canary only tries a version out, so its data is not kept unless it is promoted.
    pub(super) fn attach_disk(&mut self, alloc: &mut Allocation) {
        let key = alloc.job_key();
        let Some(entry) = self.jobs.get(&key).filter(|it| !it.purged && it.is_sticky(alloc)) else {
            return;
        };
        let slot = Slot::of(alloc, &entry.current.job);
        if !self.is_past_first_level() || matches!(slot, Slot::Canary(_)) {
            return;
        }
        let known = entry.disks_of(&alloc.task_group, &slot);
        let group =
            entry.version_at(alloc.spec_index).and_then(|it| it.job.group(&alloc.task_group));
        let latest = known
            .first()
            .map(|it| &it.node)
            .filter(|it| **it != alloc.node_id && self.node(it).is_some());
        if group.is_some_and(TaskGroup::migrates_data) && alloc.is_live() && !alloc.has_run() {
            alloc.copies_from = latest.cloned();
        }
        if let Some(disk) = known.iter().find(|it| it.node == alloc.node_id) {
            alloc.sticky_disk = disk.id.clone();
            return;
        }
        alloc.sticky_disk = alloc.id.to_string().into();
        let disk = Disk { id: alloc.sticky_disk.clone(), node: alloc.node_id.clone() };
        self.derived.disks_by_node.entry(disk.node.clone()).or_default().insert(disk.id.clone());
        self.edit_job(&key, |entry| {
            entry.disks.entry((alloc.task_group.clone(), slot)).or_default().push(disk);
        });
    }

    /// Makes the allocation's disk the one that its slot prefers, once a task has run on it. In a
    /// rollout it must have been healthy too, so that a revert returns to the earlier data. A copy
    /// has that data too.
    pub(super) fn prefer_disk_if_proven(&mut self, alloc: &Allocation) {
        let is_healthy = alloc.deployment_status.healthy == Some(true);
        let is_proven = alloc.has_run()
            && (alloc.deployment_id.is_empty() || is_healthy || alloc.copies_from.is_some());
        if alloc.sticky_disk.is_empty() || alloc.set_aside || !is_proven {
            return;
        }
        self.edit_job(&alloc.job_key(), |entry| {
            let slot = (alloc.task_group.clone(), Slot::of(alloc, &entry.current.job));
            if let Some(disks) = entry.disks.get_mut(&slot) {
                disks.sort_by_key(|disk| disk.id != alloc.sticky_disk);
            }
        });
    }

    /// Gives disks to the sticky allocations that were placed before the state had any.
    pub(super) fn attach_disks_to_earlier_allocs(&mut self) {
        let running = self.jobs.values().filter(|entry| !entry.current.stopped);
        let mut sticky: Vec<(u64, AllocId)> = running
            .flat_map(|entry| self.allocs_of(entry).filter(|alloc| entry.is_sticky(alloc)))
            .map(|alloc| (alloc.create_index, alloc.id.clone()))
            .collect();
        sticky.sort();
        for (_, id) in sticky {
            let mut alloc = Allocation::clone(&self.allocs[&id]);
            self.attach_disk(&mut alloc);
            self.prefer_disk_if_proven(&alloc);
            self.mark_assignment_changed(&alloc.node_id);
            let unchanged = alloc.modify_time;
            self.put_alloc(alloc, unchanged);
        }
    }

    pub(super) fn delete_disks_of_stopped_job(&mut self, key: &JobKey) -> Result<(), Rejection> {
        if !self.job(key).ok_or_else(|| Rejection::not_found("job"))?.current.stopped {
            return Err(Rejection::invalid(
                "a job's sticky data can be deleted only after the job is stopped",
            ));
        }
        self.delete_disks(key);
        Ok(())
    }

    pub(super) fn delete_disks(&mut self, key: &JobKey) {
        if self.jobs.get(key).is_none_or(|entry| entry.disks.is_empty()) {
            return;
        }
        let disks = self.edit_job(key, |entry| std::mem::take(&mut entry.disks));
        for Disk { id, node } in disks.into_iter().flat_map(BTreeMap::into_values).flatten() {
            let kept = self.derived.disks_by_node.entry(node.clone()).or_default();
            kept.remove(&id);
            if kept.is_empty() {
                self.derived.disks_by_node.remove(&node);
            }
            if self.node(&node).is_some() {
                self.mark_assignment_changed(&node);
                self.deleted_disks.entry(node).or_default().insert(id, self.index);
            }
        }
    }

    /// A node that reports an allocation has acted on every deletion from before it was placed.
    pub(super) fn forget_deletions_seen_with(&mut self, reported: &Allocation) {
        let Some(deleted) = self.deleted_disks.get_mut(&reported.node_id) else { return };
        deleted.retain(|_, index| *index >= reported.create_index);
        if deleted.is_empty() {
            self.deleted_disks.remove(&reported.node_id);
        }
    }

    /// Whether a drain of this node has nothing more to wait for.
    pub fn is_drained(&self, node: &Node) -> bool {
        let may_stay = |alloc: &Allocation| {
            let is_system =
                self.entry(&alloc.job_key()).is_some_and(|it| it.current.job.kind().is_system());
            alloc.has_ended() || (is_system && node.drain_ignores_system_jobs)
        };
        self.allocs_on(&node.id).all(|it| may_stay(it))
            && !self.allocs().any(|it| it.awaits_data_from(&node.id))
    }

    /// A job whose data must migrate, and of which this node has the latest copy.
    pub fn job_with_data_to_migrate_on(&self, node: &NodeId) -> Option<&JobKey> {
        let holds = |entry: &JobEntry| {
            let mut slots =
                entry.disks.iter().filter(|((group, slot), _)| entry.migrates(group, slot));
            slots.any(|(_, disks)| disks.first().is_some_and(|it| it.node == *node))
        };
        self.jobs.iter().find(|(_, entry)| holds(entry)).map(|(key, _)| key)
    }

    /// For a state from a snapshot. Data that has migrated since is where the `latest` state says, and the
    /// slot must not go back to the copy that it left behind.
    pub fn follow_migrations_in(&mut self, latest: &State) {
        for (key, newer) in latest.jobs.iter() {
            let Some(entry) = self.jobs.get(key) else { continue };
            let has_moved = |(at, disks): &(&(String, Slot), &Vec<Disk>)| {
                entry.migrates(&at.0, &at.1)
                    && disks.first() != entry.disks_of(&at.0, &at.1).first()
            };
            let moved = Vec::from_iter(
                newer.disks.iter().filter(has_moved).map(|(at, disks)| (at.clone(), disks.clone())),
            );
            let left_behind = Vec::from_iter(
                moved.iter().flat_map(|(_, disks)| disks.iter().skip(1)).map(|it| &it.id),
            );
            let outdated =
                self.allocs_of(entry).filter(|it| left_behind.contains(&&it.sticky_disk));
            // A report on one of these would make its disk the preferred one again.
            for alloc in Vec::from_iter(outdated.map(|it| Allocation::clone(it))) {
                let unchanged = alloc.modify_time;
                self.put_alloc(Allocation { sticky_disk: Default::default(), ..alloc }, unchanged);
            }
            for Disk { id, node } in moved.iter().flat_map(|(_, disks)| disks) {
                self.derived.disks_by_node.entry(node.clone()).or_default().insert(id.clone());
            }
            if !moved.is_empty() {
                self.edit_job(key, |entry| entry.disks.extend(moved));
            }
        }
    }

    pub(super) fn disks_on(&self, node: &NodeId) -> AssignedDisks {
        AssignedDisks {
            kept: self.derived.disks_by_node.get(node).cloned().unwrap_or_default(),
            deleted: self
                .deleted_disks
                .get(node)
                .into_iter()
                .flatten()
                .map(|it| it.0.clone())
                .collect(),
        }
    }
}
