//! Watches a container engine's health, and removes this node's stray containers and unused images.

use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use super::driver::Engine;
use super::retry;

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// A broken connection is noticed at once. This interval is for noticing an engine that hangs.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(context: Arc<Context>, engine: Arc<Engine>) {
    let watch_health = async {
        let mut backoff = retry::backoff();
        loop {
            if context.drivers.is_up(&engine) {
                let clean_up_and_sleep = async {
                    let _ = context.assignment.subscribe().wait_for(Option::is_some).await;
                    engine
                        .remove_strays(|id| context.tracked(id).is_some_and(|it| !it.has_ended()))
                        .await;
                    tokio::time::sleep(PROBE_INTERVAL).await;
                };
                tokio::select! {
                    () = clean_up_and_sleep => backoff.reset(),
                    () = engine.wait_for_disconnect() => backoff.wait().await,
                }
            } else {
                backoff.wait().await;
            }
            if context.drivers.probe(&engine, PROBE_TIMEOUT).await {
                backoff.reset();
                context.fingerprint.mark_stale();
            }
        }
    };
    tokio::join!(watch_health, engine.remove_unused_images());
}
