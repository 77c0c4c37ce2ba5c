//! The socket on which a task with an `identity` reads services and its own variables, by the
//! routes of Nomad's API. A proxy such as Traefik finds its backends this way.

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
use sha2::{Digest, Sha256};
use tokio::net::UnixListener;

use super::{Supply, identity};
use crate::api::{INDEX_HEADER, Unanswered};
use crate::model::{Nanos, Query, Subject};

pub const SOCKET: &str = "api.sock";
const DEFAULT_WAIT: Duration = Duration::from_secs(300);

type Refusal = (StatusCode, String);

pub fn serve(supply: &Arc<Supply>) {
    if !supply.memory.get().identities.contains_key(identity::DEFAULT) {
        return;
    }
    match listen(supply) {
        Ok(listener) => {
            let routes =
                Router::new().fallback(axum::routing::get(answer)).with_state(supply.clone());
            supply.running.beside(async { drop(axum::serve(listener, routes).await) });
        }
        Err(error) => supply.note(format!("Cannot listen on secrets/{SOCKET}: {error}")),
    }
}

/// Through descriptors, since the task may put links in the way, and the path may be too long.
fn listen(supply: &Supply) -> io::Result<UnixListener> {
    let folder = supply.place("secrets").map_err(io::Error::other)?.open_folder(None)?;
    let _ = rustix::fs::unlinkat(&folder, SOCKET, AtFlags::empty());
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?;
    let made = rustix::fs::openat(
        &folder,
        SOCKET,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        0.into(),
    )?;
    if rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&made)?.st_mode).is_socket() {
        rustix::fs::chmod(format!("/proc/self/fd/{}", made.as_raw_fd()), 0o666.into())?;
    }
    Ok(listener)
}

fn has_token(supply: &Supply, headers: &HeaderMap) -> bool {
    let header = |name| headers.get(name)?.to_str().ok();
    let shown =
        header("x-nomad-token").or_else(|| header("authorization")?.strip_prefix("Bearer "));
    let own = supply
        .memory
        .get()
        .identities
        .get(identity::DEFAULT)
        .map(|(token, _)| Sha256::digest(token));
    own.is_some() && own == shown.map(|token| Sha256::digest(token.trim()))
}

async fn answer(
    State(supply): State<Arc<Supply>>,
    Parameters(parameters): Parameters<BTreeMap<String, String>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    if !has_token(&supply, &headers) {
        return Err((StatusCode::FORBIDDEN, "Permission denied".into()));
    }
    let parameter = |name: &str| parameters.get(name).map_or("", String::as_str);
    let route = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
    let query = match route.splitn(4, '/').collect::<Vec<_>>()[..] {
        ["", "v1", "services"] => Query::new(Subject::NomadServices, ""),
        ["", "v1", "service", name] => Query::new(Subject::NomadService, name)
            .with("choose", parameter("choose"))
            .with("filter", parameter("filter")),
        ["", "v1", "vars"] => Query::new(Subject::Variables, parameter("prefix")),
        ["", "v1", "var", path] => Query::new(Subject::Variable, path),
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "a task can read only services and variables".into(),
            ));
        }
    };
    let query = query.with("namespace", parameter("namespace").trim_matches('*'));
    let wait = parameter("wait").parse().map_or(DEFAULT_WAIT, Nanos::to_std);
    let refuse = |why: Unanswered| match why {
        Unanswered::Refused(why) => (StatusCode::FORBIDDEN, why),
        Unanswered::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
    };
    let mut reply = supply.look_up(vec![query.clone()], None).await.map_err(refuse)?;
    let known: u64 = parameter("index").parse().unwrap_or(0);
    let _ = tokio::time::timeout(wait, async {
        while reply.index <= known
            && let Ok(newer) = supply.look_up(vec![query.clone()], Some(reply.digest.clone())).await
        {
            reply = newer;
        }
    })
    .await;
    let found = reply.answers.pop().transpose().map_err(refuse)?.filter(|it| !it.is_null());
    let found = found.ok_or((StatusCode::NOT_FOUND, "not found".to_owned()))?;
    let headers = [
        (INDEX_HEADER, reply.index.to_string()),
        ("X-Nomad-KnownLeader", "true".into()),
        ("X-Nomad-LastContact", "0".into()),
    ];
    Ok((headers, axum::Json(found)).into_response())
}
