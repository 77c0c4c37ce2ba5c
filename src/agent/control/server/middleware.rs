//! The middleware in front of the API's handlers. It makes this server catch up with the leader
//! and, for a request from the network, checks the token and hides what its role may not see.

use axum::Router;
use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use serde_json::Value;

use super::{ApiError, Server, roles};
use crate::agent::mesh;
use crate::api::record::{JobRecord, Record};
use crate::api::{Role, Token};
use crate::model::{Job, Time};
use crate::spec::masking;

/// These routes need no token. They serve public keys, which Vault fetches without credentials.
const PUBLIC_ROUTES: [&str; 1] = ["/.well-known/jwks.json"];
/// These routes must answer without a quorum, because they say what is wrong.
const DIAGNOSTIC_ROUTES: [&str; 7] = [
    "/v1/agent/health",
    "/v1/agent/members",
    "/v1/agent/self",
    "/v1/metrics",
    "/v1/status/leader",
    "/v1/trueup/agent",
    "/v1/trueup/cluster",
];

fn route_of(request: &Request) -> Option<&str> {
    request.extensions().get::<MatchedPath>().map(MatchedPath::as_str)
}

fn denied(why: impl std::fmt::Display) -> ApiError {
    ApiError::forbidden(format!("Permission denied: {why}"))
}

impl Server {
    /// Needs no token: whoever can reach the socket owns the data folder, and may do anything.
    pub fn for_socket(&self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(self.clone(), catch_up))
    }

    pub fn for_network(&self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(self.clone(), authorize))
    }

    fn token(&self, secret: &str) -> Option<Token> {
        let token = self.read(|state| state.access().token(&mesh::digest(secret)).cloned());
        token.filter(|token| !token.has_expired(Time::now()))
    }
}

async fn catch_up(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    // The routes that a node answers, such as logs, do not read the replicated state.
    let needs_state =
        |route: &str| !DIAGNOSTIC_ROUTES.contains(&route) && !route.starts_with("/v1/client/");
    if route_of(&request).is_some_and(needs_state) {
        server.catch_up().await?;
    }
    Ok(next.run(request).await)
}

fn secret_in(headers: &HeaderMap) -> Option<&str> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let bearer = || text(header::AUTHORIZATION.as_str())?.split_once(' ').map(|(_, secret)| secret);
    text("x-nomad-token").filter(|it| !it.is_empty()).or_else(bearer).map(str::trim)
}

async fn authorize(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let route = route_of(&request).map(str::to_owned);
    if route.as_deref().is_some_and(|route| PUBLIC_ROUTES.contains(&route)) {
        return Ok(next.run(request).await);
    }
    let secret = secret_in(request.headers()).map(str::to_owned);
    let secret =
        secret.ok_or_else(|| denied("there is no token; `trueup token create` makes one"))?;
    // Catching up first means that a token revoked a moment ago is refused, and that a new one is
    // accepted.
    let is_diagnostic = route.as_deref().is_some_and(|route| DIAGNOSTIC_ROUTES.contains(&route));
    if !is_diagnostic || server.token(&secret).is_none() {
        server.catch_up().await?;
    }
    let token =
        server.token(&secret).ok_or_else(|| denied("the token is unknown, expired or revoked"))?;
    let Some(route) = route else { return Ok(next.run(request).await) };
    let needed = roles::required(request.method(), &route, request.uri());
    if token.role < needed {
        return Err(denied(format!(
            "this needs the role {needed}, and the token has {}",
            token.role
        )));
    }
    let is_read = request.method() == Method::GET;
    let response = next.run(request).await;
    if token.role != Role::Plan || !response.status().is_success() {
        return Ok(response);
    }
    match route.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["job", _] if is_read => {
            edit_json(response, |job| hide_sensitive_fields(&server, job)).await
        }
        ["job", _, "plan"] => edit_json(response, |plan| Ok(clear_field(plan, "Diff"))).await,
        ["jobs"] => {
            let without_meta = |jobs: Value| {
                let jobs: Vec<Value> = serde_json::from_value(jobs).map_err(ApiError::internal)?;
                Ok(jobs.into_iter().map(|job| clear_field(job, "Meta")).collect())
            };
            edit_json(response, without_meta).await
        }
        _ => Ok(response),
    }
}

fn clear_field(mut object: Value, field: &str) -> Value {
    object.get_mut(field).map(Value::take);
    object
}

fn hide_sensitive_fields(server: &Server, job: Value) -> Result<Value, ApiError> {
    let mut job: Job = serde_json::from_value(job).map_err(ApiError::internal)?;
    // A periodic or dispatched child has its parent's fields, so the parent's record says which of
    // them are sensitive.
    let mut owned = job.key();
    owned.id = job.parent_id().unwrap_or(&job.id).to_owned();
    let location = JobRecord::variable_for(&owned);
    let stored = server.read(|state| state.variable(&location.namespace, &location.path).cloned());
    let variable =
        stored.map(|it| server.keyring.open(&it)).transpose().map_err(ApiError::internal)?;
    let record =
        variable.map(|it| JobRecord::from_variable(&it)).transpose().map_err(ApiError::internal)?;
    masking::hide_sensitive(&mut job, &record.map(|it| it.policy.sensitive).unwrap_or_default());
    serde_json::to_value(job).map_err(ApiError::internal)
}

async fn edit_json(
    response: Response,
    change: impl FnOnce(Value) -> Result<Value, ApiError>,
) -> Result<Response, ApiError> {
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(ApiError::internal)?;
    let changed = change(serde_json::from_slice(&body).map_err(ApiError::internal)?)?;
    head.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(head, Body::from(changed.to_string())))
}
