//! The task API: a socket on which a task with an `identity` reads services and its own variables,
//! through the routes of Nomad's API. A proxy such as Traefik finds its backends this way.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query as Parameters, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use rustix::fs::{AtFlags, OFlags};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::net::UnixListener;

use super::identity::{self, API_SOCKET};
use super::task_inputs::TaskInputs;
use crate::api::{INDEX_HEADER, QueryError};
use crate::model::{Nanos, Query, QueryKind};

const DEFAULT_WAIT: Duration = Duration::from_secs(300);

pub type HttpError = (StatusCode, String);

pub fn serve(inputs: &Arc<TaskInputs>) {
    if inputs.stored.get().identities.contains_key(identity::DEFAULT) {
        serve_in_secrets(
            inputs,
            API_SOCKET,
            Router::new().fallback(axum::routing::get(handle_request)),
        );
    }
}

/// Serves the routes on a socket of this name, for as long as the run lasts.
pub fn serve_in_secrets(inputs: &Arc<TaskInputs>, name: &str, routes: Router<Arc<TaskInputs>>) {
    let routes = routes.with_state(inputs.clone());
    match listen(inputs, name) {
        Ok(listener) => inputs.handle.spawn(async { drop(axum::serve(listener, routes).await) }),
        Err(error) => {
            inputs.record_setup_event(format!("Cannot listen on secrets/{name}: {error}"))
        }
    }
}

/// Binds the socket through file descriptors, because the task may put symbolic links in the way,
/// and the full path may be too long for a socket.
fn listen(inputs: &TaskInputs, name: &str) -> io::Result<UnixListener> {
    let folder = inputs.resolve_path("secrets").map_err(io::Error::other)?.open_folder(None)?;
    let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?;
    let socket = rustix::fs::openat(
        &folder,
        name,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        0.into(),
    )?;
    if rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&socket)?.st_mode).is_socket() {
        rustix::fs::chmod(format!("/proc/self/fd/{}", socket.as_raw_fd()), 0o666.into())?;
    }
    Ok(listener)
}

fn has_token(inputs: &TaskInputs, headers: &HeaderMap) -> bool {
    let header = |name| headers.get(name)?.to_str().ok();
    let presented =
        header("x-nomad-token").or_else(|| header("authorization")?.strip_prefix("Bearer "));
    let expected = inputs
        .stored
        .get()
        .identities
        .get(identity::DEFAULT)
        .map(|(token, _)| Sha256::digest(token));
    expected.is_some() && expected == presented.map(|token| Sha256::digest(token.trim()))
}

async fn handle_request(
    State(inputs): State<Arc<TaskInputs>>,
    Parameters(parameters): Parameters<BTreeMap<String, String>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    if !has_token(&inputs, &headers) {
        return Err((StatusCode::FORBIDDEN, "Permission denied".into()));
    }
    let parameter = |name: &str| parameters.get(name).map_or("", String::as_str);
    let route = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
    let query = match route.splitn(4, '/').collect::<Vec<_>>()[..] {
        ["", "v1", "services"] => Query::new(QueryKind::NomadServices, ""),
        ["", "v1", "service", name] => Query::new(QueryKind::NomadService, name)
            .with("choose", parameter("choose"))
            .with("filter", parameter("filter"))
            .with("health", parameter("health")),
        ["", "v1", "vars"] => Query::new(QueryKind::Variables, parameter("prefix")),
        ["", "v1", "var", path] => Query::new(QueryKind::Variable, path),
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "a task can read only services and variables".into(),
            ));
        }
    };
    let query = query.with("namespace", parameter("namespace").trim_matches('*'));
    blocking_query(&inputs, query, &parameters, |found| found).await
}

/// Answers once the index has passed the request's `index`, or its `wait` is over. `present` may
/// change the answer.
pub async fn blocking_query(
    inputs: &TaskInputs,
    query: Query,
    parameters: &BTreeMap<String, String>,
    present: impl FnOnce(Value) -> Value,
) -> Result<Response, HttpError> {
    let parameter = |name: &str| parameters.get(name).map_or("", String::as_str);
    let wait = parameter("wait").parse().map_or(DEFAULT_WAIT, Nanos::to_std);
    let to_http_error = |why: QueryError| match why {
        QueryError::Refused(why) => (StatusCode::FORBIDDEN, why),
        QueryError::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    };
    let mut reply = inputs.look_up(vec![query.clone()], None).await.map_err(to_http_error)?;
    let known: u64 = parameter("index").parse().unwrap_or(0);
    let _ = tokio::time::timeout(wait, async {
        while reply.index <= known
            && let Ok(newer) = inputs.look_up(vec![query.clone()], Some(reply.digest.clone())).await
        {
            reply = newer;
        }
    })
    .await;
    let found = reply.answers.pop().transpose().map_err(to_http_error)?.filter(|it| !it.is_null());
    let found = found.ok_or((StatusCode::NOT_FOUND, "not found".to_owned()))?;
    let headers = [
        (INDEX_HEADER, reply.index.to_string()),
        ("X-Nomad-KnownLeader", "true".into()),
        ("X-Nomad-LastContact", "0".into()),
    ];
    Ok((headers, axum::Json(present(found))).into_response())
}
