//! `GET /v1/metrics`: every task's usage under Nomad's metric names, as JSON or for Prometheus.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::{FoundAlloc, RouteState};
use super::usage::measure;
use crate::api::ResourceUsage;
use crate::model::Time;

#[derive(Deserialize)]
pub struct MetricsParams {
    format: Option<String>,
}

type Labels = BTreeMap<&'static str, String>;
/// The series of each metric, by the metric's name and description.
type Gauges = BTreeMap<(String, &'static str), Vec<(Labels, f64)>>;

/// Measures every running task. A task that cannot be measured has no series.
async fn gauges(state: &RouteState) -> Gauges {
    state.samples.forget_old();
    let all: Vec<_> =
        state.context.allocations.lock().values().filter(|it| !it.has_ended()).cloned().collect();
    let all = all
        .into_iter()
        .filter_map(|tracked| Some(FoundAlloc { assigned: tracked.assigned()?, tracked }));
    let all: Vec<_> = all.collect();
    let usages = join_all(all.iter().map(|found| measure(state, found))).await;
    let host = &state.context.fingerprint.node().name;
    let mut gauges = Gauges::new();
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
            for (name, help, value) in [
                ("cpu.allocated", "CPU allocated, in MHz", allocated.cpu.cpu_shares as f64),
                ("cpu.system", "Percent of a core used in system mode", cpu.system_mode),
                ("cpu.total_percent", "Percent of a core used", cpu.percent),
                ("cpu.total_ticks", "CPU used, in MHz", cpu.total_ticks),
                ("cpu.user", "Percent of a core used in user mode", cpu.user_mode),
                (
                    "memory.allocated",
                    "Memory allocated, in bytes",
                    (allocated.memory.memory_mb << 20) as f64,
                ),
                ("memory.rss", "Resident memory, in bytes", memory.rss as f64),
                ("memory.usage", "Memory used, in bytes", memory.usage as f64),
            ] {
                gauges
                    .entry((format!("nomad.client.allocs.{name}"), help))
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
        return Json(to_json(&gauges)).into_response();
    }
    match to_prometheus(gauges) {
        Ok(text) => ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn to_json(gauges: &Gauges) -> Value {
    let list = gauges.iter().flat_map(|((name, _), series)| {
        series
            .iter()
            .map(move |(labels, value)| json!({"Name": name, "Value": value, "Labels": labels}))
    });
    json!({
        "Timestamp": Time::now().to_timestamp().to_string(),
        "Gauges": Vec::from_iter(list),
        "Points": [],
        "Counters": [],
        "Samples": [],
    })
}

fn to_prometheus(gauges: Gauges) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::default();
    for ((name, help), series) in gauges {
        let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&Vec::from_iter(labels)).set(value);
        }
        registry.register(name.replace('.', "_"), help, family);
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_are_escaped_and_no_series_give_no_text() {
        let labels = Labels::from([("job", "a\"b\\c\nd".into()), ("alloc_id", "1".into())]);
        let gauges = Gauges::from([(("memory.rss".into(), "Memory"), vec![(labels, 2.5)])]);
        let text = to_prometheus(gauges).unwrap();
        let series = r#"memory_rss{alloc_id="1",job="a\"b\\c\nd"} 2.5"#;
        assert!(text.ends_with(&format!("# TYPE memory_rss gauge\n{series}\n")), "{text}");
        assert_eq!(to_prometheus(Gauges::new()).unwrap(), "");
    }
}
