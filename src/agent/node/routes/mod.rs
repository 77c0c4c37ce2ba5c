//! The node's part of the HTTP API: logs, files, checks, usage, metrics, signals, `exec` and the
//! progress of pulls.

mod checks;
mod control;
mod exec;
mod files;
mod folder_watch;
mod host;
mod logs;
mod metrics;
mod pulls;
mod samples;
mod state;
mod usage;
mod volumes;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, put};

use super::context::Context;
use state::RouteState;

pub fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/v1/client/fs/logs/{alloc}", get(logs::read))
        .route("/v1/client/allocation/{alloc}/checks", get(checks::list))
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
        .route("/v1/metrics", get(metrics::read))
        .route("/v1/trueup/pulls", get(pulls::list))
        .route("/v1/trueup/volume-usage", get(volumes::usage))
        .with_state(Arc::new(RouteState {
            context,
            folder_watch: Default::default(),
            samples: Default::default(),
        }))
}
