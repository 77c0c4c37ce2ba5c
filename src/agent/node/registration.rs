//! Keeps the node registered with an up-to-date fingerprint.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::upstream::UpstreamError;
use super::{fingerprint, retry};
use crate::model::Node;

/// Other programs' ports and the folders of volumes change without an event, so they are polled.
const RESCAN_INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep_fresh(context: Arc<Context>) {
    loop {
        let _ = tokio::time::timeout(RESCAN_INTERVAL, context.fingerprint.until_stale()).await;
        let mut backoff = retry::backoff();
        while let Err(error) = refresh(&context).await {
            tracing::warn!("cannot register the node: {error}");
            backoff.wait().await;
        }
    }
}

/// Takes a new fingerprint, and registers it if it differs from the server's.
pub async fn refresh(context: &Arc<Context>) -> Result<(), UpstreamError> {
    let mut registered = context.fingerprint.registered.lock().await;
    let scan_context = context.clone();
    let node = Arc::new(tokio::task::spawn_blocking(move || scan(&scan_context)).await?);
    context.fingerprint.set_node(node.clone());
    if registered.as_ref() != Some(&node) {
        context.upstream.register(Node::clone(&node)).await?;
        *registered = Some(node);
    }
    Ok(())
}

fn scan(context: &Context) -> Node {
    let conflicts = context.fingerprint.take_port_conflicts();
    let own_ports = || {
        let allocations = context.allocations.lock();
        let live = allocations.values().filter(|tracked| !tracked.has_ended());
        live.flat_map(|tracked| tracked.ports.lock().clone())
            .filter(|port| !conflicts.contains(port))
            .collect()
    };
    let Context { settings, store, drivers, .. } = context;
    let mut node =
        fingerprint::take(settings, store, &context.fingerprint.machine, drivers, &own_ports());
    // An allocation may have begun to listen in the meantime.
    node.capacity.foreign_ports = &node.capacity.foreign_ports - &own_ports();
    node
}
