//! Follows the server's assignment, and starts a runner for each allocation that has not ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::context::Context;
use super::runner;
use super::store::AllocRecord;
use super::tracked::{DesiredState, TrackedAlloc};
use crate::api::{AssignedAlloc, Assignment};
use crate::model::{AllocId, ClientStatus};

type AssignedById<'a> = BTreeMap<&'a AllocId, &'a AssignedAlloc>;

/// Tracks the stored allocations before the first assignment arrives, so that the fingerprint does
/// not take their ports for another program's.
pub fn track_stored(
    records: &BTreeMap<AllocId, AllocRecord>,
) -> BTreeMap<AllocId, Arc<TrackedAlloc>> {
    let track = |record: &AllocRecord| Arc::new(TrackedAlloc::new(record.ports.clone()));
    records.iter().map(|(id, record)| (id.clone(), track(record))).collect()
}

pub async fn follow(context: Arc<Context>, mut stored: BTreeMap<AllocId, AllocRecord>) {
    let mut index = 0;
    loop {
        let assignment = context.upstream.assignment(index).await;
        index = assignment.index;
        apply(&context, assignment, std::mem::take(&mut stored));
    }
}

fn apply(context: &Arc<Context>, assignment: Assignment, stored: BTreeMap<AllocId, AllocRecord>) {
    let listed: AssignedById = assignment.allocations.iter().map(|it| (&it.alloc.id, it)).collect();
    let mut to_run = Vec::new();
    let mut allocations = context.allocations.lock();
    for (&id, &assigned) in &listed {
        let tracked = allocations.entry(id.clone()).or_insert_with(|| {
            let ports = assigned.alloc.allocated_resources.shared.ports.iter();
            let tracked = Arc::new(TrackedAlloc::new(ports.map(|port| port.value).collect()));
            if assigned.alloc.has_ended() {
                tracked.mark_ended();
            } else {
                to_run.push((id.clone(), tracked.clone(), None));
            }
            tracked
        });
        tracked.set_desired(Some(DesiredState {
            assigned: assigned.clone(),
            ancestors: ancestors(assigned, &listed),
        }));
    }
    for (id, record) in stored {
        let Some(tracked) = allocations.get(&id) else { continue };
        // An end is reported only after everything is released. If the server does not know of it
        // yet, a runner must finish the release.
        if record.lifecycle.has_ended() && listed.get(&id).is_none_or(|it| it.alloc.has_ended()) {
            tracked.mark_ended();
        } else {
            to_run.push((id, tracked.clone(), Some(record)));
        }
    }
    let mut any_dropped = context.assignment.borrow().is_none();
    for (_, tracked) in allocations.iter().filter(|(id, _)| !listed.contains_key(id)) {
        tracked.set_desired(None);
        any_dropped = true;
    }
    drop(allocations);

    context.assignment.send_replace(Some(Arc::new(assignment)));
    for (id, tracked, record) in to_run {
        context.background.spawn(runner::run(context.clone(), id, tracked, record));
    }
    if any_dropped {
        context.sweep_due.notify_one();
    }
}

/// Whether the allocation's ephemeral disk passes to its replacement.
pub fn has_sticky_disk(assigned: &AssignedAlloc) -> bool {
    let group = assigned.job.group(&assigned.alloc.task_group);
    let disk = group.and_then(|group| group.ephemeral_disk.as_ref());
    disk.is_some_and(|disk| disk.sticky == Some(true) || disk.migrate == Some(true))
}

/// Lists the allocations whose data a pending, sticky allocation takes over, newest first. An
/// ancestor that never started has no data, so its own ancestors count too. An ancestor that is
/// still live, such as the old version next to a canary, keeps its data.
fn ancestors(assigned: &AssignedAlloc, listed: &AssignedById) -> Vec<AllocId> {
    let mut found = Vec::new();
    if assigned.alloc.client_status != ClientStatus::Pending || !has_sticky_disk(assigned) {
        return found;
    }
    let mut seen = BTreeSet::new();
    let mut id = &assigned.alloc.previous_allocation;
    while !id.is_empty() && seen.insert(id) && !listed.get(id).is_some_and(|it| it.alloc.is_live())
    {
        found.push(id.clone());
        let Some(previous) = listed.get(id) else { break };
        id = &previous.alloc.previous_allocation;
    }
    found
}
