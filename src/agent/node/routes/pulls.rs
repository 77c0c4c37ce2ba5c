//! `GET /v1/trueup/pulls`: the progress of image pulls and artifact downloads.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::state::RouteState;
use crate::api::PullProgress;

pub async fn list(State(state): State<Arc<RouteState>>) -> Json<Vec<PullProgress>> {
    let engines = state.context.drivers.engines();
    Json(
        engines
            .iter()
            .flat_map(|engine| engine.pulls())
            .chain(state.context.downloads.progress())
            .collect(),
    )
}
