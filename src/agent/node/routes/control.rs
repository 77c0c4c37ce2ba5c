//! Restarting and signalling the tasks of an allocation.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Reply};
use crate::agent::node::running::Running;
use crate::model::AllocId;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Order {
    #[serde(alias = "TaskName")]
    task: String,
    all_tasks: bool,
    signal: String,
}

fn refuse(why: impl ToString) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, why.to_string())
}

/// The order, and the running tasks that it is for.
async fn read(api: &Api, id: &AllocId, body: &[u8]) -> Reply<(Order, Vec<Running>)> {
    let order: Order = if body.is_empty() {
        Order::default()
    } else {
        serde_json::from_slice(body).map_err(refuse)?
    };
    let found = api.find(id).await?;
    let mut running = found.tracked.view.borrow().running.clone();
    if !order.task.is_empty() {
        found.require_task(&order.task)?;
        running.retain(|name, _| *name == order.task);
    }
    if running.is_empty() {
        return Err(refuse("Task not running"));
    } else if order.all_tasks
        && found.group().is_some_and(|group| group.tasks.len() > running.len())
    {
        return Err(refuse(
            "the trueup agent restarts only tasks that are running; stop the allocation to run all anew",
        ));
    }
    Ok((order, running.into_values().collect()))
}

pub async fn restart(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    body: Bytes,
) -> Reply<Json<Value>> {
    read(&api, &id, &body).await?.1.iter().for_each(|task| task.restart("a restart was asked for"));
    Ok(Json(json!({})))
}

pub async fn signal(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    body: Bytes,
) -> Reply<Json<Value>> {
    let (order, tasks) = read(&api, &id, &body).await?;
    let name =
        if order.signal.is_empty() { "SIGKILL".to_owned() } else { order.signal.to_uppercase() };
    for task in tasks {
        task.signal(&name, format!("{name} was asked for")).await.map_err(refuse)?;
    }
    Ok(Json(json!({})))
}
