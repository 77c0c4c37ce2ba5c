//! Following the server's assignment: a runner for each allocation that has not ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::store::Record;
use super::tracked::{Tracked, Word};
use super::{Context, runner};
use crate::api::{Assigned, Assignment};
use crate::model::{AllocId, ClientStatus};

type ById<'a> = BTreeMap<&'a AllocId, &'a Assigned>;

/// Before the server is heard, so that the stored allocations' ports count as ours.
pub fn track_stored(records: &BTreeMap<AllocId, Record>) -> BTreeMap<AllocId, Arc<Tracked>> {
    let track = |record: &Record| Arc::new(Tracked::new(record.ports.clone()));
    records.iter().map(|(id, record)| (id.clone(), track(record))).collect()
}

pub async fn follow(context: Arc<Context>, mut stored: BTreeMap<AllocId, Record>) {
    let mut index = 0;
    loop {
        let assignment = context.upstream.assignment(index).await;
        index = assignment.index;
        apply(&context, assignment, std::mem::take(&mut stored));
    }
}

fn apply(context: &Arc<Context>, assignment: Assignment, stored: BTreeMap<AllocId, Record>) {
    let listed: ById = assignment.allocations.iter().map(|it| (&it.alloc.id, it)).collect();
    let mut to_run = Vec::new();
    let mut allocations = context.allocations.lock();
    for (&id, &assigned) in &listed {
        let tracked = allocations.entry(id.clone()).or_insert_with(|| {
            let ports = assigned.alloc.allocated_resources.shared.ports.iter();
            let tracked = Arc::new(Tracked::new(ports.map(|port| port.value).collect()));
            if assigned.alloc.has_ended() {
                tracked.mark_ended();
            } else {
                to_run.push((id.clone(), tracked.clone(), None));
            }
            tracked
        });
        tracked.tell(Some(Word {
            assigned: assigned.clone(),
            ancestors: ancestors(assigned, &listed),
        }));
    }
    for (id, record) in stored {
        let Some(tracked) = allocations.get(&id) else { continue };
        // The server hears of an end only after everything is released.
        if record.life.has_ended() && listed.get(&id).is_none_or(|it| it.alloc.has_ended()) {
            tracked.mark_ended();
        } else {
            to_run.push((id, tracked.clone(), Some(record)));
        }
    }
    let mut any_dropped = context.assignment.borrow().is_none();
    for (_, tracked) in allocations.iter().filter(|(id, _)| !listed.contains_key(id)) {
        tracked.tell(None);
        any_dropped = true;
    }
    drop(allocations);

    context.assignment.send_replace(Some(Arc::new(assignment)));
    for (id, tracked, record) in to_run {
        context.tasks.spawn(runner::run(context.clone(), id, tracked, record));
    }
    if any_dropped {
        context.sweep_due.notify_one();
    }
}

pub fn keeps_its_data(assigned: &Assigned) -> bool {
    let group = assigned.job.group(&assigned.alloc.task_group);
    let disk = group.and_then(|group| group.ephemeral_disk.as_ref());
    disk.is_some_and(|disk| disk.sticky == Some(true) || disk.migrate == Some(true))
}

/// The allocations whose data a sticky one that has yet to start takes over, newest first. One
/// that never started has none, so its own ancestors count too. One that is still wanted, as
/// beside a canary, keeps its data.
fn ancestors(assigned: &Assigned, listed: &ById) -> Vec<AllocId> {
    let mut found = Vec::new();
    if assigned.alloc.client_status != ClientStatus::Pending || !keeps_its_data(assigned) {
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
