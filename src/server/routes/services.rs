//! The service catalogue, as Nomad's API offers it.

use axum::Router;
use axum::extract::{Path, Query, State as With};
use axum::routing::get;

use crate::cluster::State;
use crate::server::http::{ApiError, Params, Reply};
use crate::server::{Server, catalogue};

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/services", get(list))
        .route("/v1/service/{name}", get(instances))
        .route("/.well-known/jwks.json", get(super::variables::identity_keys))
}

#[derive(serde::Deserialize)]
struct Choice {
    choose: Option<String>,
}

async fn list(With(server): With<Server>, params: Params) -> Reply {
    let view = |state: &State| {
        Ok(catalogue::listing(state, |(alloc, it)| params.selects(&alloc.namespace, &it.name)))
    };
    params.answer(&server, State::services_index, view).await
}

async fn instances(
    With(server): With<Server>,
    Path(name): Path<String>,
    Query(choice): Query<Choice>,
    params: Params,
) -> Reply {
    let view = |state: &State| {
        catalogue::registrations(state, params.namespace(), &name, choice.choose.as_deref())
            .map_err(ApiError::bad_request)
    };
    params.answer(&server, State::services_index, view).await
}
