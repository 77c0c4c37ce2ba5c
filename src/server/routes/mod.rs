//! Which handler answers which route. `docs/api.md` lists them for users.

mod cluster;
mod job_reads;
mod job_writes;
mod machines;
mod services;
mod variables;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, put};

use super::Server;

pub fn all() -> Router<Server> {
    Router::new()
        .merge(machines::routes())
        .merge(services::routes())
        .route("/v1/jobs", write(job_writes::register).get(job_reads::list))
        .route("/v1/job/{id}", get(job_reads::job).delete(job_writes::deregister))
        .route("/v1/job/{id}/allocations", get(job_reads::allocations))
        .route("/v1/job/{id}/deployment", get(job_reads::deployment))
        .route("/v1/job/{id}/deployments", get(job_reads::deployments))
        .route("/v1/job/{id}/evaluations", get(job_reads::evaluations))
        .route("/v1/job/{id}/summary", get(job_reads::summary))
        .route("/v1/job/{id}/versions", get(job_reads::versions))
        .route("/v1/job/{id}/plan", write(job_writes::plan))
        .route("/v1/job/{id}/revert", write(job_writes::revert))
        .route("/v1/job/{id}/dispatch", write(job_writes::dispatch))
        .route("/v1/job/{id}/periodic/force", write(job_writes::force_periodic))
        .route("/v1/trueup/plan", write(job_writes::preview))
        .route("/v1/allocations", get(cluster::allocations))
        .route("/v1/allocation/{id}", get(cluster::allocation))
        .route("/v1/client/allocation/{id}/restart", write(cluster::restart))
        .route("/v1/deployment/promote/{id}", write(cluster::promote))
        .route("/v1/deployment/fail/{id}", write(cluster::fail))
        .route("/v1/evaluation/{id}", get(cluster::evaluation))
        .route("/v1/nodes", get(cluster::nodes))
        .route("/v1/system/gc", write(cluster::collect_garbage))
        .route("/v1/vars", get(variables::list))
        .route(
            "/v1/var/{*path}",
            write(variables::put).get(variables::get).delete(variables::delete),
        )
}

/// Nomad takes PUT and POST alike.
fn write<T: 'static>(handler: impl Handler<T, Server>) -> MethodRouter<Server> {
    put(handler.clone()).post(handler)
}

fn new_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}
