//! Garbage collection. One loop deletes the files of the allocations that the server has dropped,
//! and another asks the server to drop more when the disk fills up. Nothing waits for either.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::assignments::has_sticky_disk;
use super::context::Context;
use super::folders;
use crate::api::AssignedAlloc;
use crate::model::{AllocId, Time};

pub async fn delete_dropped(context: Arc<Context>) {
    // The first assignment makes a sweep due. Before it arrives, every folder would look dropped.
    context.sweep_due.notified().await;
    loop {
        let sweep_context = context.clone();
        let is_clean =
            tokio::task::spawn_blocking(move || sweep(&sweep_context)).await.unwrap_or(false);
        tokio::select! {
            () = context.sweep_due.notified() => {}
            () = tokio::time::sleep(context.settings.gc_interval.to_std()), if !is_clean => {}
        }
    }
}

/// Deletes the files of dropped allocations. Returns false if some are left for a later sweep.
fn sweep(context: &Context) -> bool {
    // An allocation is tracked before it has files. Listing the files first therefore ensures that
    // a new allocation is not mistaken for a dropped one.
    let mut dropped = context.store.allocations();
    let mut inherited = BTreeSet::new();
    {
        let mut allocations = context.allocations.lock();
        allocations.retain(|_, tracked| tracked.desired.borrow().is_some() || !tracked.has_ended());
        dropped.retain(|id| !allocations.contains_key(id));
        for tracked in allocations.values() {
            inherited.extend(
                tracked.desired.borrow().iter().flat_map(|desired| desired.ancestors.clone()),
            );
        }
    }
    if dropped.is_empty() {
        return true;
    }
    let Ok(mounted) = folders::mount_points() else { return false };
    let mut is_clean = true;
    for id in dropped {
        if inherited.contains(&id) || context.stopping.is_cancelled() {
            is_clean = false;
            continue;
        }
        let paths = [context.store.alloc_folder(&id), context.store.records_folder(&id)];
        if let Err(error) = paths.iter().try_for_each(|folder| folders::delete(folder, &mounted)) {
            tracing::warn!("cannot delete the files of allocation {id}: {error}");
            is_clean = false;
        }
    }
    is_clean
}

/// Asks the server to drop the older half of the ended allocations while the disk is too full. A
/// file system has no event for filling up, so this polls every `gc_interval`.
pub async fn relieve_disk_pressure(context: Arc<Context>) {
    loop {
        tokio::time::sleep(context.settings.gc_interval.to_std()).await;
        let Some(assignment) = context.assignment.borrow().clone() else { continue };
        if !is_under_pressure(&context) {
            continue;
        }
        // An allocation that has only just ended is kept, because somebody may want to read why it
        // ended.
        let is_old = |it: &&AssignedAlloc| {
            it.alloc.modify_time + context.settings.gc_interval <= Time::now()
        };
        let awaits_replacement = |it: &&AssignedAlloc| {
            has_sticky_disk(it) && it.alloc.is_wanted() && it.alloc.next_allocation.is_empty()
        };
        let ended = assignment.allocations.iter().filter(|it| it.alloc.has_ended());
        let mut ended: Vec<_> = ended.filter(is_old).filter(|it| !awaits_replacement(it)).collect();
        ended.sort_by_key(|it| it.alloc.modify_time);
        ended.truncate(ended.len().div_ceil(2));
        let older_half: Vec<AllocId> = ended.iter().map(|it| it.alloc.id.clone()).collect();
        if !older_half.is_empty()
            && let Err(error) = context.upstream.collect(older_half).await
        {
            tracing::warn!("cannot have allocations collected: {error}");
        }
    }
}

fn is_under_pressure(context: &Context) -> bool {
    let Ok(disk) = rustix::fs::statvfs(context.store.data_dir.join("alloc")) else { return false };
    let exceeds = |all: u64, free: u64, available: u64, percent: f64| {
        let used = all.saturating_sub(free) as f64;
        used * 100.0 > (used + available as f64) * percent
    };
    exceeds(disk.f_blocks, disk.f_bfree, disk.f_bavail, context.settings.gc_disk_usage_threshold)
        || exceeds(
            disk.f_files,
            disk.f_ffree,
            disk.f_favail,
            context.settings.gc_inode_usage_threshold,
        )
}
