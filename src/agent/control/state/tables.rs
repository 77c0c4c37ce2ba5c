//! The state's stored tables, the tables derived from them, and the methods that read both and keep
//! them in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::claim::VolumeClaim;
use super::service_index::ServiceIndex;
use super::variable_index::VariableIndex;
use super::{Access, JobEntry, Topic, Usage};
use crate::api::{AssignedAlloc, Assignment, Checksum, EventKind, EventLog, TermStart};
use crate::model::{
    AllocId, Allocation, Deployment, DiskId, DynamicVolume, Job, JobKey, Node, NodeId, SharedMap,
    TaskGroup, Time, Variable, pairs,
};

/// The replicated state. Each index says when something last changed; blocking queries and the
/// scheduler compare them to find changes. Plans and snapshots work on a copy, so what is large is
/// shared until it is changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub(super) index: u64,
    pub(super) jobs_index: u64,
    pub(super) nodes_index: u64,
    pub(super) variables_index: u64,
    pub(super) services_index: u64,
    /// When a job was last purged or collected.
    #[serde(default = "not_recorded")]
    pub(super) job_deletion_index: u64,
    pub(super) jobs: SharedMap<JobKey, Arc<JobEntry>>,
    pub(super) allocs: BTreeMap<AllocId, Arc<Allocation>>,
    pub(super) nodes: BTreeMap<NodeId, Arc<Node>>,
    pub(super) variables: SharedMap<(String, String), Arc<Variable>>,
    pub(super) access: Access,
    /// Zero until it is first raised.
    #[serde(default)]
    pub(super) protocol_level: u32,
    #[serde(default)]
    pub(super) latest_time: Time,
    /// For each node, the disks that it is to delete, each with the index at which that was decided.
    #[serde(default)]
    pub(super) deleted_disks: BTreeMap<NodeId, BTreeMap<DiskId, u64>>,
    #[serde(default)]
    pub(super) terms: Vec<TermStart>,
    /// The nodes that may still run allocations that a restore has undone.
    #[serde(default)]
    pub(super) nodes_with_strays: BTreeSet<NodeId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) history: BTreeMap<EventKind, EventLog>,
    /// The copies of each dynamic volume, by namespace and name. At most one is current.
    #[serde(default, with = "pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) volumes: BTreeMap<(String, String), Vec<DynamicVolume>>,
    /// For each name of a `host_volume`, the slots that have written to it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) volume_claims: BTreeMap<String, Vec<VolumeClaim>>,
    #[serde(default)]
    pub(super) volumes_index: u64,
    /// By the variable's namespace and path.
    #[serde(default, with = "pairs", skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) fallback_values: BTreeMap<(String, String), FallbackValue>,
    #[serde(skip)]
    pub(super) derived: DerivedTables,
}

fn not_recorded() -> u64 {
    u64::MAX
}

/// Lookup tables that are not stored. They are rebuilt when a snapshot is loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct DerivedTables {
    pub by_node: BTreeMap<NodeId, Arc<NodeAllocs>>,
    pub disks_by_node: BTreeMap<NodeId, BTreeSet<DiskId>>,
    /// For an allocation that is stopping, the other nodes on which one waits for its end.
    pub waiting_nodes: BTreeMap<AllocId, BTreeSet<NodeId>>,
    pub ended_allocs: BTreeSet<(Time, AllocId)>,
    /// The nodes that have ended allocations, ordered by how many they have.
    pub nodes_by_ended_count: BTreeSet<(usize, NodeId)>,
    pub jobs_by_change: SharedMap<(u64, JobKey), ()>,
    /// Of the jobs that have not been purged.
    pub jobs_checksum: Checksum,
    pub finished_jobs: BTreeSet<(Time, JobKey)>,
    /// Finished children and purged jobs that have no allocation left.
    pub empty_jobs: BTreeSet<(Time, JobKey)>,
    /// The index at which an allocation was last stopped or ended.
    pub freed_index: u64,
    pub services: ServiceIndex,
    /// The allocations whose templates have read a variable, with its namespace and path.
    pub readers: BTreeSet<(String, String, AllocId)>,
    pub variables: VariableIndex,
    pub jobs_with_terminations: BTreeSet<JobKey>,
    pub changed_topics: Vec<Topic>,
}

/// One node's allocations.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeAllocs {
    /// Each has the job version that it runs, so that making an assignment needs no lookup.
    pub allocs: BTreeMap<AllocId, (Arc<Allocation>, Option<Arc<Job>>)>,
    pub stopping: BTreeSet<AllocId>,
    pub ended: BTreeSet<(Time, AllocId)>,
    /// The resources held by the allocations that have not ended.
    pub usage: Usage,
    pub assignment_index: u64,
}

impl State {
    pub fn to_snapshot(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }

    pub fn from_snapshot(bytes: &[u8]) -> serde_json::Result<Self> {
        let mut state: Self = serde_json::from_slice(bytes)?;
        // An earlier release did not record deletions, so any change to a job may have been one.
        state.job_deletion_index = state.job_deletion_index.min(state.jobs_index);
        for alloc in std::mem::take(&mut state.allocs).into_values() {
            if let Some(entry) = state.jobs.get_mut(&alloc.job_key()) {
                Arc::make_mut(entry).allocs.insert(alloc.id.clone());
            }
            state.link_alloc(alloc);
        }
        let names = state.service_names().map(|name| (name.clone(), state.services_index));
        state.derived.services.changed_at = names.collect();
        state.access.rebuild_indexes();
        state.variables.values().for_each(|it| state.derived.variables.link(it));
        for alloc in
            Vec::from_iter(state.allocs().filter(|it| !it.starts_after.is_empty()).cloned())
        {
            state.note_waits_on_other_nodes(&alloc);
        }
        for node in state.nodes.keys().cloned().collect::<Vec<_>>() {
            state.mark_assignment_changed(&node);
        }
        for (key, entry) in state.jobs.iter() {
            state.derived.link_job(key, entry);
            for disk in entry.all_disks() {
                let on_node = state.derived.disks_by_node.entry(disk.node.clone()).or_default();
                on_node.insert(disk.id.clone());
            }
        }
        Ok(state)
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn jobs_index(&self) -> u64 {
        self.jobs_index
    }

    /// No job has been purged or collected after this index.
    pub fn latest_job_deletion(&self) -> u64 {
        self.job_deletion_index
    }

    pub fn nodes_index(&self) -> u64 {
        self.nodes_index
    }

    pub fn variables_index(&self) -> u64 {
        self.variables_index
    }

    pub fn services_index(&self) -> u64 {
        self.services_index
    }

    /// The index of the last change that may have made room for a blocked job.
    pub fn capacity_index(&self) -> u64 {
        self.derived.freed_index.max(self.nodes_index).max(self.volumes_index)
    }

    /// A job as clients see it, so a purged job is `None`.
    pub fn job(&self, key: &JobKey) -> Option<&JobEntry> {
        self.entry(key).filter(|entry| !entry.purged)
    }

    /// A job, even if it has been purged.
    pub fn entry(&self, key: &JobKey) -> Option<&JobEntry> {
        self.jobs.get(key).map(|entry| &**entry)
    }

    pub fn jobs(&self) -> impl Iterator<Item = (&JobKey, &JobEntry)> {
        self.jobs.iter().map(|(key, entry)| (key, &**entry)).filter(|(_, entry)| !entry.purged)
    }

    pub fn jobs_changed_after(&self, index: u64) -> impl Iterator<Item = &JobKey> {
        let later =
            self.derived.jobs_by_change.iter_from(&(index.saturating_add(1), JobKey::new("", "")));
        later.map(|((_, key), ())| key)
    }

    /// The total number of jobs, allocations, nodes and variables.
    pub fn size(&self) -> usize {
        self.jobs.len() + self.allocs.len() + self.nodes.len() + self.variables.len()
    }

    pub fn children<'a>(&'a self, parent: &'a JobKey) -> impl Iterator<Item = &'a JobEntry> {
        let with_prefix = self.jobs.with_prefix(&parent.namespace, format!("{}/", parent.id));
        with_prefix
            .map(|(_, entry)| &**entry)
            .filter(|entry| !entry.purged && entry.current.job.parent_id() == Some(&parent.id))
    }

    pub fn deployment(&self, id: &str) -> Option<(&JobKey, &Deployment)> {
        self.jobs().find_map(|(key, entry)| {
            Some((key, entry.deployments.iter().find(|deployment| &*deployment.id == id)?))
        })
    }

    pub fn alloc(&self, id: &AllocId) -> Option<&Arc<Allocation>> {
        self.allocs.get(id)
    }

    pub fn allocs(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.allocs.values()
    }

    pub fn allocs_of<'a>(
        &'a self,
        entry: &'a JobEntry,
    ) -> impl Iterator<Item = &'a Arc<Allocation>> {
        entry.allocs.iter().filter_map(|id| self.allocs.get(id))
    }

    pub fn allocs_on(&self, node: &NodeId) -> impl Iterator<Item = &Arc<Allocation>> {
        let on_node = self.derived.by_node.get(node).into_iter();
        on_node.flat_map(|it| it.allocs.values()).map(|(alloc, _)| alloc)
    }

    /// The node's allocations that have been told to stop and have not ended yet.
    pub fn stopping_on(&self, node: &NodeId) -> impl Iterator<Item = &Arc<Allocation>> {
        let ids = self.derived.by_node.get(node).into_iter().flat_map(|on_node| &on_node.stopping);
        ids.filter_map(|id| self.allocs.get(id))
    }

    pub fn usage(&self, node: &NodeId) -> Option<&Usage> {
        self.derived.by_node.get(node).map(|on_node| &on_node.usage)
    }

    pub fn node(&self, id: &NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    /// Every node, starting at `id` or the next one after it, and wrapping around.
    pub fn nodes_from(&self, id: NodeId) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.range(id.clone()..).chain(self.nodes.range(..id)).map(|(_, node)| node)
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn volumes_index(&self) -> u64 {
        self.volumes_index
    }

    /// Every copy of every dynamic volume, by namespace and name.
    pub fn volumes(&self) -> impl Iterator<Item = &DynamicVolume> {
        self.volumes.values().flatten()
    }

    pub fn copies_of(&self, namespace: &str, name: &str) -> &[DynamicVolume] {
        self.volumes.get(&(namespace.to_owned(), name.to_owned())).map_or(&[], Vec::as_slice)
    }

    /// The dynamic volume that a job gets by this name.
    pub fn volume(&self, namespace: &str, name: &str) -> Option<&DynamicVolume> {
        self.copies_of(namespace, name).iter().find(|it| it.is_current())
    }

    /// The allocation's group, in the version of the job that it runs.
    pub fn group_of(&self, alloc: &Allocation) -> Option<&TaskGroup> {
        self.entry(&alloc.job_key())?.version_at(alloc.spec_index)?.job.group(&alloc.task_group)
    }

    pub fn variable(&self, namespace: &str, path: &str) -> Option<&Variable> {
        self.variables.get(&(namespace.to_owned(), path.to_owned())).map(|it| &**it)
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.variables.values().map(|it| &**it)
    }

    /// The variables of every namespace whose paths start with `prefix`, by namespace and path.
    pub fn variables_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Variable> {
        let from =
            |namespace: String, path: &str| self.variables.iter_from(&(namespace, path.to_owned()));
        // Nothing sorts between a name and that name with a zero byte after it.
        let next = move |namespace: &&String| Some(&from(format!("{namespace}\0"), "").next()?.0.0);
        let namespaces = std::iter::successors(self.variables.keys().next().map(|it| &it.0), next);
        namespaces.flat_map(move |namespace| {
            let rest = from(namespace.clone(), prefix).map(|(_, it)| &**it);
            rest.take_while(move |it| it.namespace == *namespace && it.path.starts_with(prefix))
        })
    }

    /// The allocations whose templates have read the variable, even those that have ended.
    pub(super) fn readers_of(
        &self,
        namespace: &str,
        path: &str,
    ) -> impl Iterator<Item = &Arc<Allocation>> {
        let first = (namespace.to_owned(), path.to_owned(), AllocId::default());
        let own = self
            .derived
            .readers
            .range(first..)
            .take_while(move |it| it.0 == namespace && it.1 == path);
        own.filter_map(|it| self.alloc(&it.2))
    }

    /// The node's assignment, if it has changed since `index`.
    pub fn assignment_after(&self, node: &NodeId, index: u64) -> Option<Assignment> {
        let on_node = self.derived.by_node.get(node);
        let changed = on_node.map_or(0, |it| it.assignment_index).max(1);
        let assign = |(alloc, job): &(Arc<Allocation>, Option<Arc<Job>>)| {
            let alloc = match self.is_withheld(alloc) {
                false => alloc.clone(),
                // Its node knows of it already, and would end it if it were left out.
                true if alloc.has_prefetched => Arc::new(Allocation {
                    is_prefetching: true,
                    // The node must see a change when the allocation is released.
                    modify_index: alloc.modify_index - 1,
                    ..Allocation::clone(alloc)
                }),
                true => return None,
            };
            Some(AssignedAlloc { alloc, job: job.clone()? })
        };
        (changed > index).then(|| Assignment {
            index: changed,
            allocations: on_node
                .iter()
                .flat_map(|it| it.allocs.values())
                .filter_map(assign)
                .collect(),
            disks: self.disks_on(node),
            volumes: self.volumes().filter(|it| it.node_id == *node).cloned().collect(),
            awaits_strays: self.nodes_with_strays.contains(node),
            defers_starts: self.node_with_strays_besides(node).is_some(),
            is_stored: false,
        })
    }

    /// A node cannot see an allocation end on another node, so it is not told of one that must wait
    /// for that.
    pub fn is_withheld(&self, alloc: &Allocation) -> bool {
        let mut earlier = alloc.starts_after.iter().filter_map(|id| self.alloc(id));
        alloc.is_live() && earlier.any(|it| it.node_id != alloc.node_id && !it.has_ended())
    }

    /// Wakes the nodes whose allocations were withheld until this one had ended.
    pub(super) fn release_successors(&mut self, ended: &Allocation) {
        let waiting = self.derived.waiting_nodes.remove(&ended.id).unwrap_or_default();
        for node in waiting {
            if self.node(&node).is_some() {
                self.mark_assignment_changed(&node);
            }
        }
    }

    fn note_waits_on_other_nodes(&mut self, alloc: &Allocation) {
        for id in &alloc.starts_after {
            if self.alloc(id).is_some_and(|it| it.node_id != alloc.node_id && !it.has_ended()) {
                let waiting = self.derived.waiting_nodes.entry(id.clone()).or_default();
                waiting.insert(alloc.node_id.clone());
            }
        }
    }

    /// Every change to a job goes through here, which keeps the derived tables correct.
    pub(super) fn edit_job<T>(
        &mut self,
        key: &JobKey,
        edit: impl FnOnce(&mut JobEntry) -> T,
    ) -> Option<T> {
        let entry = Arc::make_mut(self.jobs.get_mut(key)?);
        self.derived.unlink_job(key, entry);
        let result = edit(entry);
        if std::mem::replace(&mut entry.modify_index, self.index) != self.index {
            self.derived.changed_topics.push(Topic::Job(key.clone()));
        }
        self.jobs_index = self.index;
        self.derived.link_job(key, entry);
        Some(result)
    }

    pub(super) fn remove_job(&mut self, key: &JobKey) {
        self.delete_disks(key);
        if let Some(entry) = self.jobs.remove(key) {
            self.derived.unlink_job(key, &entry);
            self.note_change(Topic::Job(key.clone()));
            self.jobs_index = self.index;
            // To clients, a purged job has been gone since the purge.
            if !entry.purged {
                self.job_deletion_index = self.index;
            }
        }
    }

    pub fn is_of_preview(&self, alloc: &Allocation) -> bool {
        self.entry(&alloc.job_key()).is_some_and(|it| it.current.job.is_preview())
    }

    /// Stores an allocation, new or changed.
    pub(super) fn put_alloc(&mut self, mut alloc: Allocation, at: Time) {
        let before = self.unlink_alloc(&alloc.id);
        let old = before.as_ref().map_or(&[][..], |it| it.published_services());
        let new = alloc.published_services();
        let changed = old.iter().chain(new).filter(|_| old != new);
        let changed_services = BTreeSet::from_iter(changed.map(|it| it.name.clone()));
        // The resolvers must know of a preview before its tasks ask them.
        if before.is_none() && self.is_of_preview(&alloc) {
            self.services_index = self.index;
        }
        alloc.modify_index = self.index;
        // Retention measures age from this time, so it must not change after the allocation ends.
        if !before.as_ref().is_some_and(|before| before.has_ended()) {
            alloc.modify_time = at;
        }
        self.log_alloc_change(before.as_deref(), &alloc);
        if !alloc.is_live() {
            self.derived.freed_index = self.index;
        }
        self.note_waits_on_other_nodes(&alloc);
        let key = alloc.job_key();
        let id = alloc.id.clone();
        self.edit_job(&key, |entry| entry.allocs.insert(id));
        self.link_alloc(Arc::new(alloc));
        self.note_changed_services(changed_services);
    }

    pub(super) fn remove_alloc(&mut self, id: &AllocId) {
        if let Some(alloc) = self.unlink_alloc(id) {
            self.edit_job(&alloc.job_key(), |entry| entry.allocs.remove(id));
            self.mark_assignment_changed(&alloc.node_id);
            self.drop_node_allocs_if_unused(&alloc.node_id);
        }
    }

    pub(super) fn drop_node_allocs_if_unused(&mut self, node: &NodeId) {
        if self.node(node).is_none() && self.allocs_on(node).next().is_none() {
            self.derived.by_node.remove(node);
        }
    }

    /// Wakes the node that is waiting for its assignment. A node's own reports do not call this,
    /// unless they end an allocation or decide its health.
    pub(super) fn mark_assignment_changed(&mut self, node: &NodeId) {
        let on_node = Arc::make_mut(self.derived.by_node.entry(node.clone()).or_default());
        let before = std::mem::replace(&mut on_node.assignment_index, self.index);
        if before != self.index {
            self.note_change(Topic::Assignment(node.clone()));
        }
    }

    fn link_alloc(&mut self, alloc: Arc<Allocation>) {
        self.derived.services.link(&alloc);
        self.derived.readers.extend(reads_of(&alloc));
        let version = self.entry(&alloc.job_key()).and_then(|it| it.version_at(alloc.spec_index));
        let job = version.map(|it| it.job.clone());
        let DerivedTables { by_node, ended_allocs, nodes_by_ended_count, .. } = &mut self.derived;
        let on_node = Arc::make_mut(by_node.entry(alloc.node_id.clone()).or_default());
        on_node.allocs.insert(alloc.id.clone(), (alloc.clone(), job));
        if alloc.has_ended() {
            nodes_by_ended_count.remove(&(on_node.ended.len(), alloc.node_id.clone()));
            on_node.ended.insert((alloc.modify_time, alloc.id.clone()));
            ended_allocs.insert((alloc.modify_time, alloc.id.clone()));
            nodes_by_ended_count.insert((on_node.ended.len(), alloc.node_id.clone()));
        } else {
            on_node.usage.add(&alloc);
            if !alloc.is_wanted() {
                on_node.stopping.insert(alloc.id.clone());
            }
        }
        self.allocs.insert(alloc.id.clone(), alloc);
    }

    fn unlink_alloc(&mut self, id: &AllocId) -> Option<Arc<Allocation>> {
        let alloc = self.allocs.remove(id)?;
        self.derived.services.unlink(&alloc);
        reads_of(&alloc).for_each(|it| _ = self.derived.readers.remove(&it));
        let DerivedTables { by_node, ended_allocs, nodes_by_ended_count, .. } = &mut self.derived;
        let on_node = Arc::make_mut(by_node.get_mut(&alloc.node_id)?);
        on_node.allocs.remove(id);
        on_node.stopping.remove(id);
        if alloc.has_ended() {
            nodes_by_ended_count.remove(&(on_node.ended.len(), alloc.node_id.clone()));
            on_node.ended.remove(&(alloc.modify_time, id.clone()));
            ended_allocs.remove(&(alloc.modify_time, id.clone()));
            if !on_node.ended.is_empty() {
                nodes_by_ended_count.insert((on_node.ended.len(), alloc.node_id.clone()));
            }
        } else {
            on_node.usage.remove(&alloc);
        }
        Some(alloc)
    }
}

fn reads_of(alloc: &Allocation) -> impl Iterator<Item = (String, String, AllocId)> {
    let paths = alloc.inputs.iter().flat_map(|it| it.variables.keys());
    paths.map(|path| (alloc.namespace.clone(), path.clone(), alloc.id.clone()))
}

impl DerivedTables {
    fn link_job(&mut self, key: &JobKey, entry: &JobEntry) {
        self.jobs_by_change.insert((entry.modify_index, key.clone()), ());
        if !entry.purged {
            self.jobs_checksum.add(entry.modify_index);
        }
        if !entry.terminations.is_empty() {
            self.jobs_with_terminations.insert(key.clone());
        }
        if let Some(at) = entry.finished.filter(|_| !entry.is_kept_for_its_disks()) {
            self.finished_jobs.insert((at, key.clone()));
            if entry.allocs.is_empty() && (entry.purged || entry.current.job.parent_id().is_some())
            {
                self.empty_jobs.insert((at, key.clone()));
            }
        }
    }

    fn unlink_job(&mut self, key: &JobKey, entry: &JobEntry) {
        // A new entry has not been linked yet.
        if self.jobs_by_change.remove(&(entry.modify_index, key.clone())).is_some() && !entry.purged
        {
            self.jobs_checksum.remove(entry.modify_index);
        }
        self.jobs_with_terminations.remove(key);
        if let Some(at) = entry.finished {
            self.finished_jobs.remove(&(at, key.clone()));
            self.empty_jobs.remove(&(at, key.clone()));
        }
    }
}

/// The value that `auto_revert` would put back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FallbackValue {
    pub variable: Variable,
    /// The jobs with `auto_revert` that read the variable.
    pub jobs: BTreeSet<JobKey>,
}
