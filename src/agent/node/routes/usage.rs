//! What tasks use: `GET /v1/client/allocation/:id/stats` and `GET /v1/metrics`.
//!
//! Nothing is measured until somebody asks. CPU is a rate, so it takes two samples: the one from
//! the request before if that is recent, or else two of its own.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{Api, Found, Reply};
use crate::agent::node::driver::Usage;
use crate::agent::node::running::Running;
use crate::api::{AllocUsage, CpuStats, MemoryStats, ResourceUsage, TaskUsage};
use crate::model::{AllocId, Time};

/// The kernel counts in hundredths of a second, so a shorter span would be coarse.
const SHORTEST_SPAN: Duration = Duration::from_millis(500);
const LONGEST_SPAN: Duration = Duration::from_secs(65);
const SAMPLE_LIMIT: Duration = Duration::from_secs(10);

type Sample = (Instant, Usage);

/// The last sample of each run.
#[derive(Default)]
pub struct Samples(Mutex<HashMap<(AllocId, String, u32), Sample>>);

impl Samples {
    fn forget_old(&self) {
        self.0.lock().retain(|_, (at, _)| at.elapsed() < LONGEST_SPAN);
    }

    async fn measure(
        &self,
        Running { driver, run, .. }: &Running,
    ) -> Result<(Sample, Sample), String> {
        let sample = async || {
            let usage = tokio::time::timeout(SAMPLE_LIMIT, driver.usage(run)).await;
            let usage = usage.map_err(|_| "the driver does not answer".to_owned())??;
            Ok::<_, String>((Instant::now(), usage))
        };
        let key = (run.alloc.clone(), run.task.clone(), run.number);
        let earlier = self.0.lock().get(&key).copied();
        let earlier = match earlier {
            Some(earlier) => earlier,
            None => sample().await?,
        };
        tokio::time::sleep(SHORTEST_SPAN.saturating_sub(earlier.0.elapsed())).await;
        let now = sample().await?;
        self.0.lock().insert(key, now);
        Ok((earlier, now))
    }
}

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

async fn measure(api: &Api, found: &Found) -> AllocUsage {
    let capacity = &api.context.fingerprint.node().capacity;
    let mhz_per_core = capacity.cpu_mhz as f64 / capacity.cores.len().max(1) as f64;
    let running = found.tracked.view.borrow().running.clone();
    let measure_task = async |name: &String| {
        let running = running.get(name).ok_or("the task is not running")?;
        let ((then, before), (now, after)) = api.samples.measure(running).await?;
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
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
) -> Reply<Json<AllocUsage>> {
    api.samples.forget_old();
    Ok(Json(measure(&api, &api.find(&id).await?).await))
}

#[derive(Deserialize)]
pub struct MetricsRequest {
    format: Option<String>,
}

type Labels = BTreeMap<&'static str, String>;

/// Under Nomad's names. A figure that is unknown has no series.
async fn gauges(api: &Api) -> BTreeMap<String, Vec<(Labels, f64)>> {
    api.samples.forget_old();
    let all: Vec<_> =
        api.context.allocations.lock().values().filter(|it| !it.has_ended()).cloned().collect();
    let all = all
        .into_iter()
        .filter_map(|tracked| Some(Found { assigned: tracked.assigned()?, tracked }));
    let all: Vec<_> = all.collect();
    let usages = join_all(all.iter().map(|found| measure(api, found))).await;
    let host = &api.context.fingerprint.node().name;
    let mut gauges = BTreeMap::<_, Vec<_>>::new();
    for (Found { assigned, .. }, usage) in all.iter().zip(usages) {
        let alloc = &assigned.alloc;
        for (task, usage) in usage.tasks {
            let Some(ResourceUsage { memory_stats: memory, cpu_stats: cpu }) = usage.resource_usage
            else {
                continue;
            };
            let given = alloc.allocated_resources.tasks.get(&task).cloned().unwrap_or_default();
            let labels = Labels::from([
                ("alloc_id", alloc.id.to_string()),
                ("host", host.clone()),
                ("job", alloc.job_id.clone()),
                ("namespace", alloc.namespace.clone()),
                ("task", task),
                ("task_group", alloc.task_group.clone()),
            ]);
            for (name, value) in [
                ("cpu.allocated", given.cpu.cpu_shares as f64),
                ("cpu.system", cpu.system_mode),
                ("cpu.total_percent", cpu.percent),
                ("cpu.total_ticks", cpu.total_ticks),
                ("cpu.user", cpu.user_mode),
                ("memory.allocated", (given.memory.memory_mb << 20) as f64),
                ("memory.rss", memory.rss as f64),
                ("memory.usage", memory.usage as f64),
            ] {
                gauges
                    .entry(format!("nomad.client.allocs.{name}"))
                    .or_default()
                    .push((labels.clone(), value));
            }
        }
    }
    gauges
}

pub async fn metrics(
    State(api): State<Arc<Api>>,
    Query(request): Query<MetricsRequest>,
) -> Response {
    let gauges = gauges(&api).await;
    if request.format.as_deref() != Some("prometheus") {
        let list = gauges.iter().flat_map(|(name, series)| {
            series
                .iter()
                .map(move |(labels, value)| json!({"Name": name, "Value": value, "Labels": labels}))
        });
        let timestamp = Time::now().to_timestamp().to_string();
        let gauges: Vec<_> = list.collect();
        let reply = json!({"Timestamp": timestamp, "Gauges": gauges, "Points": [], "Counters": [], "Samples": []});
        return Json(reply).into_response();
    }
    let mut text = String::new();
    for (name, series) in gauges {
        let name = name.replace('.', "_");
        let _ = writeln!(text, "# TYPE {name} gauge");
        for (labels, value) in series {
            let escape =
                |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels: Vec<_> =
                labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escape(value))).collect();
            let _ = writeln!(text, "{name}{{{}}} {value}", labels.join(","));
        }
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}
