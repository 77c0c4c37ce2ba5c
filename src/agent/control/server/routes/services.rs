//! The service catalogue, as Nomad's API offers it.

use axum::Router;
use axum::extract::{Path, Query, State as With};
use axum::routing::get;

use crate::agent::control::server::http::{Params, Reply};
use crate::agent::control::server::{Server, catalogue};
use crate::agent::control::state::State;

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/services", get(list))
        .route("/v1/service/{name}", get(instances))
        .route("/v1/trueup/stands-in-for-consul", get(stands_in_for_consul))
        .route("/.well-known/jwks.json", get(super::variables::identity_keys))
}

#[derive(serde::Deserialize)]
struct Choice {
    choose: Option<String>,
}

async fn stands_in_for_consul(With(server): With<Server>) -> axum::Json<bool> {
    axum::Json(server.read(catalogue::stands_in_for_consul))
}

async fn list(With(server): With<Server>, params: Params) -> Reply {
    let view = |state: &State| {
        let mut admitted = std::collections::BTreeSet::new();
        for entry in catalogue::entries(state)
            .filter(|(alloc, it)| params.selects(&alloc.namespace, &it.name))
        {
            admitted.extend(
                params.admits(&catalogue::registration(state, entry))?.then_some(&entry.1.id),
            );
        }
        Ok(catalogue::listing(state, |(_, it)| admitted.contains(&it.id)))
    };
    params.answer(&server, State::services_index, view).await
}

async fn instances(
    With(server): With<Server>,
    Path(name): Path<String>,
    Query(choice): Query<Choice>,
    params: Params,
) -> Reply {
    let view =
        |state: &State| catalogue::registrations(state, &params, &name, choice.choose.as_deref());
    params.answer(&server, State::services_index, view).await
}
