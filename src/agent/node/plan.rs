//! Compares an assignment with what the node has, and decides what to start, to report again, to
//! take over and to delete. It holds all the rules for that, and does no IO.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[cfg(test)]
use crate::agent::simulation::Fault;
use crate::api::{AllocReport, AssignedAlloc, Assignment};
use crate::model::{AllocId, Allocation, ClientStatus, DiskId, InputStatus, TaskGroup, TaskPhase};

const NO_RECORD: &str = "its node has no record of it";

/// What the node has, apart from any assignment.
#[derive(Default)]
pub struct LocalState {
    pub allocs: BTreeMap<AllocId, LocalAlloc>,
    /// The labels of the folders that hold sticky data, or may hold some.
    pub labels: BTreeMap<AllocId, DiskLabel>,
}

pub struct LocalAlloc {
    pub has_ended: bool,
    pub ports: Vec<u16>,
    /// What the node has last said about it.
    pub report: Option<Arc<AllocReport>>,
}

/// Says whose sticky data an allocation's folder holds. It is stored with the data, so that it
/// holds even when the servers have forgotten the allocation, or were restored from a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskLabel {
    pub disk: DiskId,
    pub namespace: String,
    /// `job.group[slot]`
    pub slot: String,
    /// Of two folders of one slot, the one with the higher number was used later.
    pub generation: u64,
}

/// What the server most recently said about an allocation, and what follows from that here.
#[derive(Clone)]
pub struct DesiredState {
    pub assigned: AssignedAlloc,
    /// The allocations whose data this one takes over, newest first.
    pub ancestors: Vec<AllocId>,
    /// The allocations that must have ended before this one starts.
    pub waits_for: Vec<AllocId>,
    /// Its folder must have this label before it takes over any data.
    pub label: Option<DiskLabel>,
}

#[derive(Default)]
pub struct NodePlan {
    /// Whatever the node runs and is not in here must stop.
    pub desired: BTreeMap<AllocId, DesiredState>,
    /// The new allocations to run. Any other new one counts as ended.
    pub start: BTreeSet<AllocId>,
    /// The allocations whose last report the servers lack.
    pub report_again: Vec<AllocId>,
    /// The reports of allocations that have run here, and of which nothing is left.
    pub lost: Vec<AllocReport>,
    /// The labels to write, on the folders of allocations that had no disk when they started.
    pub label: Vec<(AllocId, DiskLabel)>,
    /// The labels to remove, before anything is started or reported, because their disk is deleted.
    pub unlabel: Vec<AllocId>,
}

/// Whether the folder of an allocation that has ended, and is not listed, may be deleted. `desired`
/// is that of every listed allocation. A label that cannot be read counts as one.
pub fn may_delete<'a>(
    id: &AllocId,
    has_label: bool,
    has_data: bool,
    mut desired: impl Iterator<Item = &'a DesiredState>,
) -> bool {
    let holds_disk = has_label && has_data;
    #[cfg(test)]
    let holds_disk = holds_disk && !Fault::CollectionDeletesStickyData.is_planted();
    !holds_disk && !desired.any(|it| it.ancestors.contains(id))
}

impl NodePlan {
    pub fn new(assignment: &Assignment, local: &LocalState) -> Self {
        let comparison = Comparison::new(assignment, local);
        let mut plan = Self::default();
        let is_deleted = |label: &DiskLabel| {
            !assignment.is_stored && assignment.disks.deleted.contains(&label.disk)
        };
        plan.unlabel
            .extend(local.labels.iter().filter(|it| is_deleted(it.1)).map(|it| it.0.clone()));
        for assigned in &assignment.allocations {
            let (alloc, id) = (&assigned.alloc, &assigned.alloc.id);
            let known = local.allocs.get(id);
            let is_deferred = assignment.defers_starts && alloc.is_live() && !alloc.has_run();
            // One in a stored assignment may have finished and been collected since.
            if known.is_none() && (assignment.is_stored || is_deferred) {
                continue;
            }
            let desired = comparison.desired_state(assigned);
            match (known, known.and_then(|it| it.report.as_deref())) {
                _ if alloc.has_ended() => {}
                (_, Some(report)) if agrees(report, alloc) => {}
                (_, Some(_)) => plan.report_again.push(id.clone()),
                (Some(known), None) if !known.has_ended => {}
                (None, None) if !alloc.has_run() => drop(plan.start.insert(id.clone())),
                // Starting it again could repeat what has finished.
                (_, None) => plan.lost.push(report_of_lost(assigned)),
            }
            if known.is_some() && local.labels.get(id) != desired.label.as_ref() {
                plan.label.extend(desired.label.clone().map(|label| (id.clone(), label)));
            }
            plan.desired.insert(id.clone(), desired);
        }
        plan
    }
}

/// A service is replaced. A batch job may have finished, so it fails, and is not replaced.
fn report_of_lost(AssignedAlloc { alloc, job }: &AssignedAlloc) -> AllocReport {
    let (mut status, mut tasks) = (ClientStatus::Lost, alloc.task_states.clone());
    if job.kind().is_batch() {
        status = ClientStatus::Failed;
        for task in tasks.values_mut().filter(|it| it.state != TaskPhase::Dead) {
            task.state = TaskPhase::Dead;
            (task.failed, task.failed_permanently, task.outcome_unknown) = (true, true, true);
        }
    }
    let description = NO_RECORD.to_owned();
    AllocReport { id: alloc.id.clone(), status, description, tasks, ..AllocReport::default() }
}

fn agrees(report: &AllocReport, alloc: &Allocation) -> bool {
    let awaits_health = alloc.is_wanted() && alloc.deployment_status.healthy.is_none();
    let health = report.health.as_ref().filter(|it| it.deployment == alloc.deployment_id);
    let sequence = |inputs: &Option<Box<InputStatus>>| inputs.as_ref().map(|it| it.sequence);
    let lacks_inputs =
        alloc.granted_turn.is_some() && sequence(&report.inputs) > sequence(&alloc.inputs);
    report.status == alloc.client_status
        && !lacks_inputs
        && (alloc.has_prefetched || !report.has_prefetched)
        && (report.is_listed_as_canary || !alloc.is_listed_as_canary)
        && report.tasks == alloc.task_states
        && !(awaits_health && health.is_some() && !alloc.deployment_id.is_empty())
}

struct Comparison<'a> {
    assignment: &'a Assignment,
    local: &'a LocalState,
    listed: BTreeMap<&'a AllocId, &'a Allocation>,
    /// The allocations that still run here, though the servers count them as ended or have forgotten
    /// them. The scheduler has given away their slots and ports.
    abandoned: Vec<(&'a AllocId, &'a LocalAlloc)>,
}

fn written_volumes(AssignedAlloc { alloc, job }: &AssignedAlloc) -> BTreeSet<String> {
    let requests = job.group(&alloc.task_group).into_iter().flat_map(|it| it.volumes.values());
    requests.filter(|it| !it.read_only).map(|it| it.source_for(alloc.slot())).collect()
}

impl<'a> Comparison<'a> {
    fn new(assignment: &'a Assignment, local: &'a LocalState) -> Self {
        let listed: BTreeMap<_, _> =
            assignment.allocations.iter().map(|it| (&it.alloc.id, &*it.alloc)).collect();
        let running = local.allocs.iter().filter(|(_, it)| !it.has_ended);
        let abandoned =
            running.filter(|(id, _)| listed.get(id).is_none_or(|it| it.has_ended())).collect();
        Self { assignment, local, listed, abandoned }
    }

    fn desired_state(&self, assigned: &AssignedAlloc) -> DesiredState {
        let AssignedAlloc { alloc, job } = assigned;
        let is_starting = alloc.client_status == ClientStatus::Pending;
        let is_sticky = job.group(&alloc.task_group).is_some_and(TaskGroup::is_sticky);
        let ancestors = if is_starting && is_sticky { self.ancestors(alloc) } else { Vec::new() };
        let rivals = self.abandoned.iter().filter(|it| is_starting && self.is_rival(it, assigned));
        let waits_for = alloc.starts_after.iter().chain(&ancestors).chain(rivals.map(|it| it.0));
        DesiredState {
            assigned: assigned.clone(),
            waits_for: waits_for.cloned().collect(),
            label: self.label(alloc, &ancestors),
            ancestors,
        }
    }

    /// Nothing says which slot a forgotten allocation had, so it may be this one's.
    fn is_rival(&self, (id, old): &(&AllocId, &LocalAlloc), assigned: &AssignedAlloc) -> bool {
        let (new, volumes) = (&assigned.alloc, written_volumes(assigned));
        let shares_a_volume = || {
            let old = self.assignment.allocations.iter().find(|it| it.alloc.id == **id);
            old.is_some_and(|it| !written_volumes(it).is_disjoint(&volumes))
        };
        let ports = &new.allocated_resources.shared.ports;
        self.listed.get(id).is_none_or(|it| it.namespace == new.namespace && it.name == new.name)
            || ports.iter().any(|port| old.ports.contains(&port.value))
            || (!volumes.is_empty() && shares_a_volume())
    }

    fn label(&self, alloc: &Allocation, ancestors: &[AllocId]) -> Option<DiskLabel> {
        let disk = self.assignment.disks.kept.get(&alloc.sticky_disk)?;
        let labels = &self.local.labels;
        let later = ancestors.iter().filter_map(|id| labels.get(id)).map(|it| it.generation + 1);
        let generation = labels.get(&alloc.id).map(|own| own.generation);
        Some(DiskLabel {
            disk: disk.clone(),
            namespace: alloc.namespace.clone(),
            slot: alloc.name.clone(),
            generation: generation.unwrap_or_else(|| later.fold(alloc.create_index, u64::max)),
        })
    }

    /// The folders to take data from. A take-over may have been cut short, so there can be several,
    /// and the first that has a part of the data counts for that part.
    fn ancestors(&self, alloc: &Allocation) -> Vec<AllocId> {
        let (disks, labels) = (&self.assignment.disks, &self.local.labels);
        // After a restore, the servers may not know the disk that this slot has used since.
        let is_unknown = |label: &DiskLabel| {
            !disks.kept.contains(&label.disk) && !disks.deleted.contains(&label.disk)
        };
        let is_of_slot = |label: &DiskLabel| {
            let has_slot = label.namespace == alloc.namespace && label.slot == alloc.name;
            disks.kept.contains(&alloc.sticky_disk)
                && (label.disk == alloc.sticky_disk || (has_slot && is_unknown(label)))
        };
        let mut own = Vec::from_iter(
            labels.iter().filter(|(id, label)| is_of_slot(label) && self.has_let_go(id)),
        );
        own.sort_by_key(|(_, label)| std::cmp::Reverse(label.generation));
        let mut found = Vec::from_iter(own.into_iter().map(|(id, _)| id.clone()));

        // Data that has no disk passes from each allocation to its replacement: a canary's, and
        // that of a group which was not sticky before. One that never started has none.
        let (mut id, mut seen) = (&alloc.previous_allocation, BTreeSet::new());
        while !id.is_empty() && seen.insert(id) && self.has_let_go(id) {
            // A deleted disk has no label any more, but its allocation still names it.
            let named = self.listed.get(id).map(|it| &it.sticky_disk).filter(|it| !it.is_empty());
            let disk = labels.get(id).map(|it| &it.disk).or(named);
            let is_of_other_disk = disk.is_some_and(|it| *it != alloc.sticky_disk);
            if !is_of_other_disk && !found.contains(id) {
                found.push(id.clone());
            }
            let Some(previous) = self.listed.get(id) else { break };
            id = &previous.previous_allocation;
        }
        found
    }

    /// A live allocation, such as the old version beside a canary, keeps its data.
    fn has_let_go(&self, id: &AllocId) -> bool {
        !self.listed.get(id).is_some_and(|it| it.is_live())
    }
}
