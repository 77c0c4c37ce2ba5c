//! `GET /v1/client/allocation/:id/stats`: the CPU and memory that an allocation's tasks use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use futures_util::future::join_all;

use super::state::{FoundAlloc, RouteResult, RouteState};
use crate::api::{AllocUsage, CpuStats, MemoryStats, ResourceUsage, TaskUsage};
use crate::model::{AllocId, JobKey, Time};

fn resource_usage(
    memory_bytes: u64,
    user_mode: f64,
    system_mode: f64,
    mhz_per_core: f64,
) -> ResourceUsage {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    let percent = user_mode + system_mode;
    ResourceUsage {
        memory_stats: MemoryStats {
            rss: memory_bytes,
            usage: memory_bytes,
            measured: names(&["RSS", "Usage"]),
        },
        cpu_stats: CpuStats {
            percent,
            user_mode,
            system_mode,
            total_ticks: percent / 100.0 * mhz_per_core,
            measured: names(&["System Mode", "User Mode", "Percent"]),
        },
    }
}

pub async fn measure(state: &RouteState, found: &FoundAlloc) -> AllocUsage {
    let capacity = &state.context.fingerprint.node().capacity;
    let mhz_per_core = capacity.cpu_mhz as f64 / capacity.cores.len().max(1) as f64;
    let running = found.tracked.observed.borrow().running.clone();
    let measure_task = async |name: &String| {
        let handle = running.get(name).ok_or("the task is not running")?;
        let ((then, before), (now, after)) = state.samples.measure(handle).await?;
        let percent = |before, after: Duration| {
            100.0 * after.saturating_sub(before).div_duration_f64(now - then)
        };
        let (user, system) = (
            percent(before.user_time, after.user_time),
            percent(before.system_time, after.system_time),
        );
        Ok::<_, String>(resource_usage(after.memory_bytes, user, system, mhz_per_core))
    };
    let names: Vec<_> =
        found.group().into_iter().flat_map(|it| &it.tasks).map(|it| it.name.clone()).collect();
    let results = join_all(names.iter().map(measure_task)).await;
    let timestamp = Time::now();
    let task = |result: Result<_, _>| TaskUsage {
        unknown: result.clone().err(),
        resource_usage: result.ok(),
        timestamp,
    };
    let tasks: BTreeMap<_, _> = names.into_iter().zip(results.into_iter().map(task)).collect();

    let parts: Option<Vec<_>> =
        running.keys().map(|name| tasks.get(name)?.resource_usage.as_ref()).collect();
    let sum = parts.filter(|parts| !parts.is_empty()).map(|parts| {
        let memory = parts.iter().map(|it| it.memory_stats.rss).sum();
        let user = parts.iter().map(|it| it.cpu_stats.user_mode).sum();
        resource_usage(
            memory,
            user,
            parts.iter().map(|it| it.cpu_stats.system_mode).sum(),
            mhz_per_core,
        )
    });
    AllocUsage { resource_usage: sum, tasks, timestamp }
}

pub async fn stats(
    State(state): State<Arc<RouteState>>,
    Path(id): Path<AllocId>,
) -> RouteResult<Json<AllocUsage>> {
    state.samples.forget_old();
    let found = state.find_alloc(&id).await?;
    if let Some(job) = found
        .tracked
        .assigned()
        .map(|it| it.alloc.job_key())
        .filter(|it| state.samples.begin(it.clone()))
    {
        state.context.spawn(sample_the_rest(state.clone(), job, id));
    }
    Ok(Json(measure(&state, &found).await))
}

/// Whoever asks about one allocation is about to ask about the job's others. With a first sample of each,
/// those requests need not wait for a second one.
async fn sample_the_rest(state: Arc<RouteState>, job: JobKey, asked: AllocId) {
    const AT_ONCE: usize = 32;
    let all = Vec::from_iter(state.context.allocations.lock().values().cloned());
    let mut handles = Vec::new();
    for tracked in all.iter().filter(|it| {
        it.assigned().is_some_and(|it| it.alloc.job_key() == job && it.alloc.id != asked)
    }) {
        handles.extend(tracked.observed.borrow().running.values().cloned());
    }
    for some in handles.chunks(AT_ONCE) {
        join_all(some.iter().map(|it| state.samples.take_first(it))).await;
    }
}
