//! Keeps the directory current and the resolver running, once anything asks for a service by DNS.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::context::Context;
use super::dns::Listeners;
use super::retry;
use super::tracked::TrackedAlloc;
use super::upstream::UpstreamError;
use crate::model::Task;

/// A directory is sent whole, so the changes of a large rollout are taken together.
const PAUSE: Duration = Duration::from_millis(50);

pub async fn run(context: Arc<Context>, for_host: Option<Listeners>) {
    context.dns.until_needed().await;
    let serve_host = async {
        context.dns.serve_host(for_host?).await;
        Some(())
    };
    let resolve = async {
        tokio::select! { () = keep_resolver(&context) => {} () = until_no_task_asks(&context) => context.dns.close().await, }
    };
    tokio::join!(serve_host, follow_directory(&context), resolve);
}

/// While no server answers, the stored directory stays in use.
async fn follow_directory(context: &Context) {
    let (mut known, mut backoff) = (None, retry::backoff());
    loop {
        let next = async {
            let (version, mut directory) = context.upstream.directory(known).await?;
            directory.has_consul |= context.settings.external.consul.is_some();
            let stored = context.dns.store_directory(directory).await;
            stored.inspect_err(|error| tracing::warn!("DNS answers are out of date: {error}"))?;
            Ok::<_, UpstreamError>(version)
        };
        known = next.await.ok();
        if known.is_some() {
            backoff.reset();
            tokio::time::sleep(PAUSE).await;
        } else {
            backoff.wait().await;
        }
    }
}

/// With `tasks = false`, only the tasks that an earlier agent has started may still ask the resolver.
async fn until_no_task_asks(context: &Context) {
    if context.settings.dns.serves_tasks {
        return std::future::pending().await;
    }
    let earlier = Vec::from_iter(context.allocations.lock().values().cloned());
    let may_ask = |it: &TrackedAlloc| {
        let is_isolated = |it: &Task| it.driver != "raw_exec";
        !it.has_ended()
            && it.assigned().is_none_or(|it| {
                it.job
                    .group(&it.alloc.task_group)
                    .is_none_or(|group| group.tasks.iter().any(is_isolated))
            })
    };
    while earlier.iter().any(|it| may_ask(it)) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn keep_resolver(context: &Context) {
    let Ok(mut child_ended) = signal(SignalKind::child()) else { return };
    let mut backoff = retry::backoff();
    loop {
        match context.dns.revive().await {
            Ok(()) => {
                backoff.reset();
                child_ended.recv().await;
            }
            Err(why) => {
                tracing::error!("tasks cannot look up names: {why}");
                backoff.wait().await;
            }
        }
    }
}
