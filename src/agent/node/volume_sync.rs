//! Keeps the node's dynamic volumes as its assignment asks.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::retry;
use super::upstream::UpstreamError;
use crate::model::VolumeId;

/// A folder can be deleted or put back by hand, without any event.
const RESCAN_INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep_in_sync(context: Arc<Context>) {
    let (mut changes, mut backoff) = (context.assignment.subscribe(), retry::backoff());
    let _ = changes.wait_for(Option::is_some).await;
    loop {
        let volumes =
            changes.borrow_and_update().as_ref().map(|it| (it.is_stored, it.volumes.clone()));
        if let Err(error) = sync(&context).await {
            tracing::warn!("cannot report volumes to the server: {error}");
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        let has_any = volumes.as_ref().is_some_and(|(_, all)| !all.is_empty());
        let changed = changes.wait_for(|now| {
            now.as_ref().map(|it| (it.is_stored, &it.volumes))
                != volumes.as_ref().map(|(is_stored, all)| (*is_stored, all))
        });
        tokio::select! {
            _ = changed => {}
            () = tokio::time::sleep(RESCAN_INTERVAL), if has_any => {}
        }
    }
}

/// An assignment from the node's own disk may be out of date, so it leads to nothing.
pub async fn sync(context: &Arc<Context>) -> Result<(), UpstreamError> {
    let Some(assignment) = context.assignment.borrow().clone().filter(|it| !it.is_stored) else {
        return Ok(());
    };
    let own = context.clone();
    let work = move || own.volumes.sync(&assignment.volumes, |id| !may_be_mounted(&own, id));
    let reports = tokio::task::spawn_blocking(work).await?;
    if reports.is_empty() { Ok(()) } else { context.upstream.report_volumes(reports).await }
}

/// The servers may have given an allocation up while it still runs here.
fn may_be_mounted(context: &Context, id: &VolumeId) -> bool {
    let allocations = context.allocations.lock();
    let mut unended = allocations.values().filter(|it| !it.has_ended());
    unended
        .any(|it| it.assigned().is_none_or(|it| it.alloc.volume_ids.values().any(|own| own == id)))
}
