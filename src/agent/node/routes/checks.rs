//! `GET /v1/client/allocation/:id/checks`: the latest result of each check, in Nomad's format.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::state::{FoundAlloc, RouteResult, RouteState};
use crate::agent::node::lifecycle::CheckStatus;
use crate::model::{AllocId, short_id};

pub async fn list(
    State(state): State<Arc<RouteState>>,
    Path(id): Path<AllocId>,
) -> RouteResult<Json<BTreeMap<String, Value>>> {
    let FoundAlloc { tracked, assigned } = state.find_alloc(&id).await?;
    let mut results = BTreeMap::new();
    for (index, check) in tracked.observed.borrow().checks.iter().enumerate() {
        let status = match (check.status, check.spec.initial_status.as_str()) {
            (Some(CheckStatus::Passing), _) | (None, "passing") => "success",
            (Some(_), _) | (None, "warning" | "critical") => "failure",
            (None, _) => "pending",
        };
        let (at, result) = check.latest.as_ref().map(|(at, result)| (at, result)).unzip();
        let check_id = format!("{}{index:024x}", short_id(&id));
        let output =
            result.map_or("", |it| if it.output.is_empty() { &it.summary } else { &it.output });
        let entry = json!({
            "ID": check_id,
            "Check": check.spec.name,
            "Service": check.service,
            "Group": assigned.alloc.name,
            "Task": check.spec.task_name,
            "Mode": if check.spec.on_update == "ignore" { "readiness" } else { "healthiness" },
            "Status": status,
            "StatusCode": result.and_then(|it| it.http_status).unwrap_or(0),
            "Output": output,
            "Timestamp": at.map_or(0, |at| at.to_timestamp().as_second()),
        });
        results.insert(check_id, entry);
    }
    Ok(Json(results))
}
