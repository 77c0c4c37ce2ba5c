//! Follows the server's assignment, and carries out the `plan` that each one leads to.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::plan::{DiskLabel, LocalAlloc, LocalState, NodePlan};
use super::store::AllocRecord;
use super::tracked::TrackedAlloc;
use super::volume_sync;
use super::{retry, runner, sticky};
use crate::api::Assignment;
use crate::model::AllocId;

const STRAYS_TIMEOUT: Duration = Duration::from_secs(120);

type Labels = BTreeMap<AllocId, DiskLabel>;

/// Tracks the stored allocations before the first assignment arrives, so that the fingerprint does
/// not take their ports for another program's.
pub fn track_stored(
    records: &BTreeMap<AllocId, AllocRecord>,
) -> BTreeMap<AllocId, Arc<TrackedAlloc>> {
    let track = |record: &AllocRecord| Arc::new(TrackedAlloc::new(record.ports.clone()));
    records.iter().map(|(id, record)| (id.clone(), track(record))).collect()
}

pub async fn follow(
    context: Arc<Context>,
    mut stored: BTreeMap<AllocId, AllocRecord>,
    mut labels: Labels,
) {
    let (mut index, mut confirmation) = (0, None);
    loop {
        let assignment = context.upstream.assignment(index).await;
        index = assignment.index;
        let local = observe(&context, labels);
        let plan = NodePlan::new(&assignment, &local);
        labels = relabel(&context, &plan, local.labels).await;
        let awaits_strays = assignment.awaits_strays;
        apply(&context, assignment, plan, &mut stored);
        if !awaits_strays {
            confirmation = None;
        } else if confirmation.is_none() {
            let work = confirm_once_strays_end(context.clone());
            confirmation = Some(AbortOnDropHandle::new(tokio::spawn(work)));
        }
    }
}

/// After a restore, no other node starts anything new until this one has ended the allocations that
/// the servers do not know.
async fn confirm_once_strays_end(context: Arc<Context>) {
    let all = Vec::from_iter(context.allocations.lock().values().cloned());
    let strays = all.iter().filter(|it| it.assigned().is_none()).map(|it| it.ended());
    if tokio::time::timeout(STRAYS_TIMEOUT, join_all(strays)).await.is_err() {
        tracing::warn!("allocations from before the restore still run after {STRAYS_TIMEOUT:?}");
    }
    let mut backoff = retry::backoff();
    // The servers place nothing with a volume until they know which ones the nodes have.
    let confirm = async || {
        volume_sync::sync(&context).await?;
        context.upstream.confirm_strays_ended().await
    };
    while let Err(error) = confirm().await {
        tracing::warn!("cannot report to the server: {error}");
        backoff.wait().await;
    }
}

fn observe(context: &Context, mut labels: Labels) -> LocalState {
    let allocations = context.allocations.lock().clone();
    context.outbox.retain(|id| allocations.contains_key(id));
    labels.retain(|id, _| allocations.contains_key(id) || sticky::has_label(&context.store, id));
    let describe = |(id, tracked): (AllocId, Arc<TrackedAlloc>)| {
        let (has_ended, ports) = (tracked.has_ended(), tracked.ports.lock().clone());
        let report = context.outbox.latest(&id);
        (id, LocalAlloc { has_ended, ports, report })
    };
    LocalState { allocs: allocations.into_iter().map(describe).collect(), labels }
}

/// Writes and removes labels as the plan says, and returns them as they are afterwards. What fails
/// is tried again with the next assignment.
async fn relabel(context: &Context, plan: &NodePlan, mut labels: Labels) -> Labels {
    let written = plan.label.iter().map(|(id, label)| (id, Some(label.clone())));
    for (id, label) in plan.unlabel.iter().map(|id| (id, None)).chain(written).collect::<Vec<_>>() {
        let (store, alloc, wanted) = (context.store.clone(), id.clone(), label.clone());
        let change = tokio::task::spawn_blocking(move || match &wanted {
            Some(label) => sticky::write_label(&store, &alloc, label),
            None => sticky::remove_label(&store, &alloc),
        });
        match (change.await.map_err(io::Error::from).flatten(), label) {
            (Ok(()), Some(label)) => drop(labels.insert(id.clone(), label)),
            (Ok(()), None) => drop(labels.remove(id)),
            (Err(error), _) => tracing::error!("cannot label the sticky data of {id}: {error}"),
        }
    }
    // A new allocation writes its own label, once it has a folder.
    let new =
        plan.start.iter().filter_map(|id| Some((id.clone(), plan.desired[id].label.clone()?)));
    labels.extend(new);
    labels
}

fn apply(
    context: &Arc<Context>,
    assignment: Assignment,
    plan: NodePlan,
    stored: &mut BTreeMap<AllocId, AllocRecord>,
) {
    let mut to_run = Vec::new();
    let mut allocations = context.allocations.lock();
    // Only a server can say that an allocation is unwanted. Until one does, it is left as it is.
    let is_decided = |id: &AllocId, record: &mut AllocRecord| {
        !assignment.is_stored || plan.desired.contains_key(id) || record.lifecycle.has_ended()
    };
    for (id, record) in stored.extract_if(.., is_decided) {
        let Some(tracked) = allocations.get(&id) else { continue };
        // An end is reported only after everything is released. If the server does not know of it
        // yet, a runner must finish the release.
        let is_over = plan.desired.get(&id).is_none_or(|it| it.assigned.alloc.has_ended());
        if record.lifecycle.has_ended() && is_over {
            context.outbox.remember(record.lifecycle.report());
            tracked.mark_ended();
        } else {
            to_run.push((id, tracked.clone(), Some(record)));
        }
    }
    let is_first = context.assignment.borrow().as_ref().is_none_or(|it| it.is_stored);
    let mut any_dropped = is_first || !plan.unlabel.is_empty();
    for (_, tracked) in allocations.iter().filter(|(id, _)| !plan.desired.contains_key(id)) {
        tracked.set_desired(None);
        any_dropped = true;
    }
    for (id, desired) in plan.desired {
        let tracked = allocations.entry(id.clone()).or_insert_with(|| {
            let tracked = Arc::new(TrackedAlloc::new(Vec::new()));
            if plan.start.contains(&id) {
                to_run.push((id, tracked.clone(), None));
            } else {
                tracked.mark_ended();
            }
            tracked
        });
        tracked.set_desired(Some(desired));
    }
    drop(allocations);

    plan.report_again.iter().for_each(|id| context.outbox.post_again(id));
    plan.lost.into_iter().for_each(|report| context.outbox.post(report));
    context.assignment.send_replace(Some(Arc::new(assignment)));
    for (id, tracked, record) in to_run {
        context.background.spawn(runner::run(context.clone(), id, tracked, record));
    }
    if any_dropped {
        context.sweep_due.notify_one();
    }
}
