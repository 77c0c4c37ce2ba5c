//! `GET /v1/trueup/events`: the cluster's own log of failures, restarts, launches and nodes.

use axum::Json;
use axum::extract::{Query, State};

use crate::agent::control::server::Server;
use crate::api::{EventKind, LoggedEvent};

#[derive(serde::Deserialize)]
pub struct Selection {
    kind: Option<EventKind>,
}

pub async fn list(
    State(server): State<Server>,
    Query(selection): Query<Selection>,
) -> Json<Vec<LoggedEvent>> {
    Json(server.read(|state| state.logged_events(selection.kind).cloned().collect()))
}
