//! Passes a request for logs, files, usage or `exec` to the node that has the allocation.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::{RawPathParams, Request, State};
use axum::http::{StatusCode, Version, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::future::join_all;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::control::server::{ApiError, Server};
use super::mesh::Mesh;
use crate::api::{Member, PullProgress, Revocation};
use crate::model::{ClientStatus, NodeId, NodeStatus};

const PULLS_PATH: &str = "/v1/trueup/pulls";
/// This covers only the response's headers. A streamed body may last as long as it is read.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(25);
/// Clients poll for the progress of pulls, so a slow node is left out instead of waited for.
const PULLS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Relay {
    server: Server,
    own_node: NodeId,
}

/// Wraps the node's routes so that a request for another node is forwarded to it.
pub fn to_any_node(node_routes: Router, server: Server, own_node: NodeId) -> Router {
    node_routes.route_layer(from_fn_with_state(Relay { server, own_node }, relay))
}

async fn relay(
    State(relay): State<Relay>,
    params: RawPathParams,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(mesh) = relay.server.network() else { return Ok(next.run(request).await) };
    if request.uri().path() == PULLS_PATH {
        return Ok(relay.with_other_pulls(mesh, next.run(request).await).await);
    }
    let node = match params.iter().next() {
        Some((_, alloc)) => relay.node_of(alloc).await,
        None => url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .find(|(name, id)| name == "node_id" && !id.is_empty())
            .map(|(_, id)| id.into_owned().into()),
    };
    let Some(node) = node.filter(|node| *node != relay.own_node) else {
        return Ok(next.run(request).await);
    };
    let member = relay.member(&node)?;
    let response = timeout(RESPONSE_TIMEOUT, forward(mesh, &member, request)).await;
    response.unwrap_or_else(|_| Err("it does not answer".to_owned())).map_err(|why| {
        ApiError(StatusCode::BAD_GATEWAY, format!("cannot reach node {node}: {why}"))
    })
}

impl Relay {
    /// A replica that lags may not know the allocation yet, so it catches up before it gives up.
    async fn node_of(&self, alloc: &str) -> Option<NodeId> {
        let id = alloc.to_owned().into();
        let find = || self.server.read(|state| state.alloc(&id).map(|alloc| alloc.node_id.clone()));
        if find().is_none() {
            self.server.catch_up().await.ok()?;
        }
        find()
    }

    fn member(&self, node: &NodeId) -> Result<Member, ApiError> {
        self.server.read(|state| match state.node(node).zip(state.access().member(node)) {
            Some((node, _)) if node.status == NodeStatus::Down => {
                Err(ApiError(StatusCode::BAD_GATEWAY, format!("node {} is down", node.name)))
            }
            Some((_, member)) => Ok(member.clone()),
            None => Err(ApiError::not_found("node")),
        })
    }

    /// Adds the image pulls of every other node that is starting an allocation.
    async fn with_other_pulls(&self, mesh: &Mesh, own: Response) -> Response {
        let starting: BTreeSet<_> = self.server.read(|state| {
            let pending = state.allocs().filter(|it| {
                it.client_status == ClientStatus::Pending || (it.is_live() && !it.is_up())
            });
            pending.map(|alloc| alloc.node_id.clone()).filter(|id| *id != self.own_node).collect()
        });
        let ask = async |node: NodeId| {
            let member = self.member(&node).ok()?;
            timeout(PULLS_TIMEOUT, mesh.get::<Vec<PullProgress>>(&member, PULLS_PATH))
                .await
                .ok()?
                .ok()
        };
        let own = axum::body::to_bytes(own.into_body(), usize::MAX).await.unwrap_or_default();
        let mut pulls: Vec<PullProgress> = serde_json::from_slice(&own).unwrap_or_default();
        pulls.extend(join_all(starting.into_iter().map(ask)).await.into_iter().flatten().flatten());
        Json(pulls).into_response()
    }
}

async fn forward(mesh: &Mesh, member: &Member, mut request: Request) -> Result<Response, String> {
    let downstream = hyper::upgrade::on(&mut request);
    let revoked = request.extensions_mut().remove().unwrap_or_else(Revocation::never);
    *request.version_mut() = Version::HTTP_11;
    // Only the listed headers are forwarded, because a worker must never see a token.
    let mut headers = std::mem::take(request.headers_mut());
    let is_forwarded = |name: &str| {
        name.starts_with("sec-websocket-")
            || ["host", "upgrade", "connection", "content-type", "content-length", "origin"]
                .contains(&name)
    };
    for name in
        headers.keys().filter(|name| !is_forwarded(name.as_str())).cloned().collect::<Vec<_>>()
    {
        headers.remove(name);
    }
    *request.headers_mut() = headers;
    let mut response = mesh.send(member, request).await.map_err(|error| error.to_string())?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upstream = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let (Ok(client), Ok(node)) = tokio::join!(downstream, upstream) else { return };
            let (mut client, mut node) = (TokioIo::new(client), TokioIo::new(node));
            tokio::select! {
            () = revoked.wait() => {}
            _ = tokio::io::copy_bidirectional(&mut client, &mut node) => {}
            }
        });
    }
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Ok(response)
}
