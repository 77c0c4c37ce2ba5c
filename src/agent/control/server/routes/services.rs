//! The service catalogue, as Nomad's API offers it.

use axum::Router;
use axum::extract::{Path, Query, State as RouterState};
use axum::routing::get;

use crate::agent::control::server::http::{Params, Reply};
use crate::agent::control::server::{Server, catalogue};
use crate::agent::control::state::{State, Topic};

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/services", get(list))
        .route("/v1/service/{name}", get(instances))
        .route("/v1/trueup/stands-in-for-consul", get(emulates_consul))
        .route("/.well-known/jwks.json", get(super::variables::identity_keys))
}

#[derive(serde::Deserialize)]
struct ListOptions {
    choose: Option<String>,
    /// `any` also lists the instances whose checks do not pass.
    health: Option<String>,
}

async fn emulates_consul(RouterState(server): RouterState<Server>) -> axum::Json<bool> {
    axum::Json(server.read(catalogue::emulates_consul))
}

async fn list(RouterState(server): RouterState<Server>, params: Params) -> Reply {
    let view = |state: &State| {
        let mut matching = std::collections::BTreeSet::new();
        for entry in catalogue::entries(state)
            .filter(|(alloc, it)| params.selects(&alloc.namespace, &it.name))
        {
            matching.extend(
                params
                    .passes_filter(&catalogue::registration(state, entry))?
                    .then_some(&entry.1.id),
            );
        }
        Ok(catalogue::listing(state, |(_, it)| matching.contains(&it.id)))
    };
    params.blocking_query(&server, Topic::Services, view).await
}

async fn instances(
    RouterState(server): RouterState<Server>,
    Path(name): Path<String>,
    Query(choice): Query<ListOptions>,
    params: Params,
) -> Reply {
    let view = |state: &State| {
        catalogue::registrations(state, &params, &name, choice.choose.as_deref(), |(_, it)| {
            it.is_passing() || choice.health.as_deref() == Some("any")
        })
    };
    params.blocking_query(&server, Topic::service(&name), view).await
}
