//! The node's part of the HTTP API: logs, files, checks, usage, signals, `exec` and the progress of pulls.

mod control;
mod exec;
mod files;
mod folder_watch;
mod host;
mod logs;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Context;
use super::tracked::Tracked;
use crate::agent::node::lifecycle::CheckStatus;
use crate::api::{Assigned, PullProgress};
use crate::model::{AllocId, TaskGroup};

/// A client may learn of an allocation from the server a moment before this node does.
const ARRIVAL_LIMIT: Duration = Duration::from_millis(500);

/// Errors are plain text, as Nomad's are.
type Reply<T> = Result<T, (StatusCode, String)>;

struct Api {
    context: Arc<Context>,
    folders: folder_watch::FolderWatch,
    samples: usage::Samples,
}

pub fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/v1/client/fs/logs/{alloc}", get(logs::read))
        .route("/v1/client/allocation/{alloc}/checks", get(checks))
        .route("/v1/client/allocation/{alloc}/stats", get(usage::stats))
        .route("/v1/client/allocation/{alloc}/exec", get(exec::open))
        .route(
            "/v1/client/allocation/{alloc}/restart",
            put(control::restart).post(control::restart),
        )
        .route("/v1/client/allocation/{alloc}/signal", put(control::signal).post(control::signal))
        .route("/v1/client/fs/ls/{alloc}", get(files::list))
        .route("/v1/client/fs/stat/{alloc}", get(files::stat))
        .route("/v1/client/fs/cat/{alloc}", get(files::read))
        .route("/v1/client/fs/readat/{alloc}", get(files::read))
        .route("/v1/client/stats", get(host::stats))
        .route("/v1/metrics", get(usage::metrics))
        .route("/v1/trueup/pulls", get(pulls))
        .with_state(Arc::new(Api {
            context,
            folders: Default::default(),
            samples: Default::default(),
        }))
}

struct Found {
    tracked: Arc<Tracked>,
    assigned: Assigned,
}

impl Api {
    async fn find(&self, id: &AllocId) -> Reply<Found> {
        let mut assignments = self.context.assignment.subscribe();
        let arrival = async {
            loop {
                let tracked = self.context.tracked(id);
                if let Some((assigned, tracked)) =
                    tracked.and_then(|it| it.assigned().zip(Some(it)))
                {
                    return Found { tracked, assigned };
                }
                let _ = assignments.changed().await;
            }
        };
        let unknown = |_| (StatusCode::NOT_FOUND, format!("Unknown allocation \"{id}\""));
        tokio::time::timeout(ARRIVAL_LIMIT, arrival).await.map_err(unknown)
    }
}

impl Found {
    fn group(&self) -> Option<&TaskGroup> {
        self.assigned.job.group(&self.assigned.alloc.task_group)
    }

    fn require_task(&self, name: &str) -> Reply<()> {
        let unknown = || (StatusCode::BAD_REQUEST, format!("unknown task name \"{name}\""));
        self.group().and_then(|group| group.task(name)).map(drop).ok_or_else(unknown)
    }
}

async fn pulls(State(api): State<Arc<Api>>) -> Json<Vec<PullProgress>> {
    let engines = api.context.drivers.engines();
    Json(
        engines
            .iter()
            .flat_map(|engine| engine.pulls())
            .chain(api.context.downloads.progress())
            .collect(),
    )
}

async fn checks(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
) -> Reply<Json<BTreeMap<String, Value>>> {
    let Found { tracked, assigned } = api.find(&id).await?;
    let mut results = BTreeMap::new();
    for (index, check) in tracked.view.borrow().checks.iter().enumerate() {
        let status = match (check.status, check.spec.initial_status.as_str()) {
            (Some(CheckStatus::Passing), _) | (None, "passing") => "success",
            (Some(_), _) | (None, "warning" | "critical") => "failure",
            (None, _) => "pending",
        };
        let (at, result) = check.latest.as_ref().map(|(at, result)| (at, result)).unzip();
        let check_id = format!("{}{index:024x}", crate::model::short_id(&id));
        let entry = json!({
            "ID": check_id,
            "Check": check.spec.name,
            "Service": check.service,
            "Group": assigned.alloc.name,
            "Task": check.spec.task_name,
            "Mode": if check.spec.on_update == "ignore" { "readiness" } else { "healthiness" },
            "Status": status,
            "StatusCode": result.and_then(|it| it.http_status).unwrap_or(0),
            "Output": result.map_or("", |it| if it.output.is_empty() { &it.answer } else { &it.output }),
            "Timestamp": at.map_or(0, |at| at.to_timestamp().as_second()),
        });
        results.insert(check_id, entry);
    }
    Ok(Json(results))
}
