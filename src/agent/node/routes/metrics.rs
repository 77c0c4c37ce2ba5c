//! `GET /v1/metrics`: every task's usage under Nomad's metric names, as JSON or for Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;

use super::state::{FoundAlloc, RouteState};
use super::usage::measure;
use crate::api::ResourceUsage;
use crate::model::Time;

#[derive(Deserialize)]
pub struct MetricsParams {
    format: Option<String>,
}

type Labels = BTreeMap<&'static str, String>;

/// Measures every running task. A task that cannot be measured has no series.
async fn gauges(state: &RouteState) -> BTreeMap<String, Vec<(Labels, f64)>> {
    state.samples.forget_old();
    let all: Vec<_> =
        state.context.allocations.lock().values().filter(|it| !it.has_ended()).cloned().collect();
    let all = all
        .into_iter()
        .filter_map(|tracked| Some(FoundAlloc { assigned: tracked.assigned()?, tracked }));
    let all: Vec<_> = all.collect();
    let usages = join_all(all.iter().map(|found| measure(state, found))).await;
    let host = &state.context.fingerprint.node().name;
    let mut gauges = BTreeMap::<_, Vec<_>>::new();
    for (FoundAlloc { assigned, .. }, usage) in all.iter().zip(usages) {
        let alloc = &assigned.alloc;
        for (task, usage) in usage.tasks {
            let Some(ResourceUsage { memory_stats: memory, cpu_stats: cpu }) = usage.resource_usage
            else {
                continue;
            };
            let allocated = alloc.allocated_resources.tasks.get(&task).cloned().unwrap_or_default();
            let labels = Labels::from([
                ("alloc_id", alloc.id.to_string()),
                ("host", host.clone()),
                ("job", alloc.job_id.clone()),
                ("namespace", alloc.namespace.clone()),
                ("task", task),
                ("task_group", alloc.task_group.clone()),
            ]);
            for (name, value) in [
                ("cpu.allocated", allocated.cpu.cpu_shares as f64),
                ("cpu.system", cpu.system_mode),
                ("cpu.total_percent", cpu.percent),
                ("cpu.total_ticks", cpu.total_ticks),
                ("cpu.user", cpu.user_mode),
                ("memory.allocated", (allocated.memory.memory_mb << 20) as f64),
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

pub async fn read(
    State(state): State<Arc<RouteState>>,
    Query(params): Query<MetricsParams>,
) -> Response {
    let gauges = gauges(&state).await;
    if params.format.as_deref() != Some("prometheus") {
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
