//! Ends the tasks of an allocation whose records are lost, so that it can be replaced.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::Instant;

use super::clock::Clock;
use super::context::Context;
use super::lifecycle::AllocStateMachine;
use super::store::AllocRecord;
use super::{launch, retry};
use crate::api::AssignedAlloc;
use crate::model::{AllocId, Task};

/// How long to wait for a process that SIGKILL does not end. It will run no more of its own code.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the allocation's final record once nothing of it runs. `assigned` is `None` if the
/// server no longer lists the allocation.
pub async fn end(context: &Context, id: &AllocId, assigned: Option<AssignedAlloc>) -> AllocRecord {
    let group = assigned.as_ref().and_then(|it| it.job.group(&it.alloc.task_group));
    let (Some(assigned), Some(group)) = (&assigned, group) else {
        // Its containers are removed as strays.
        end_tasks(context, id, &["raw_exec"].into(), Task::default().kill_timeout().to_std()).await;
        return AllocRecord::new(AllocStateMachine::without_tasks(id.clone()), Vec::new(), None);
    };
    let drivers = group.tasks.iter().map(|task| task.driver.as_str()).collect();
    let grace = group.tasks.iter().map(Task::kill_timeout).max().unwrap_or_default();
    end_tasks(context, id, &drivers, grace.to_std()).await;

    let now = Clock::resume(None).now();
    let lifecycle = AllocStateMachine::lost(&assigned.alloc, &assigned.job, now);
    let bridge = group.bridge_driver().map(str::to_owned);
    let mut record = AllocRecord::new(lifecycle, Vec::new(), bridge);
    // Releasing a run of each task frees its container, its cgroup and its secrets.
    for Task { name, .. } in &group.tasks {
        record.runs.extend(launch::run_record(assigned, name, 0).map(|it| (name.clone(), it)));
    }
    record
}

async fn end_tasks(context: &Context, id: &AllocId, drivers: &BTreeSet<&str>, grace: Duration) {
    for (signal, limit) in [(Signal::TERM, grace), (Signal::KILL, KILL_TIMEOUT)] {
        let mut is_running = signal_all(context, id, drivers, Some(signal)).await;
        let deadline = Instant::now() + limit;
        while is_running && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
            is_running = signal_all(context, id, drivers, None).await;
        }
    }
}

/// Returns whether anything runs. Only its engine can say that of a container, so an engine that is
/// away is waited for.
async fn signal_all(
    context: &Context,
    id: &AllocId,
    drivers: &BTreeSet<&str>,
    signal: Option<Signal>,
) -> bool {
    let (mut is_running, mut backoff) = (false, retry::backoff());
    for driver in drivers.iter().filter_map(|name| context.drivers.get(name)) {
        is_running |= loop {
            match driver.signal_alloc(id, signal).await {
                Ok(is_running) => break is_running,
                Err(why) => tracing::warn!("waiting to end the lost allocation {id}: {why}"),
            }
            backoff.wait().await;
        };
    }
    is_running
}
