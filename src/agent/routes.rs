//! Which routes an agent has on its socket, for clients on the network, and for other members.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Query, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use tokio::time::timeout;

use super::serve::Agent;
use super::{VERSION, relay};
use crate::agent::control::server::{ApiError, MAX_BODY_BYTES};
use crate::agent::mesh::{Mesh, Routers};
use crate::api::{AgentInfo, ListenRequest, NodeCall, NodeReply};
use crate::model::Nanos;

pub const IS_A_WORKER: &str = "this machine is a worker; ask one of the cluster's servers";
const CALL_LIMIT: Duration = Duration::from_secs(25);
const LONGEST_POLL: Duration = Duration::from_secs(10);
const LONGEST_DRAIN: Nanos = Nanos::from_hours(365 * 24);

type Shared = State<Arc<Agent>>;

impl Agent {
    pub fn socket_routes(self: &Arc<Self>) -> Router {
        let may_leave =
            async |State(agent): Shared| agent.ask(NodeCall::MayLeave).await.map(|_| Json(()));
        let leave = async |State(agent): Shared| agent.ask(NodeCall::Leave).await.map(|_| Json(()));
        let own = Router::new()
            .route("/v1/trueup/agent/drain", post(drain).get(remaining))
            .route("/v1/trueup/agent/leave", post(leave).get(may_leave))
            .route("/v1/trueup/agent/listen", post(listen))
            .route("/v1/trueup/agent/stop", post(stop))
            .with_state(self.clone());
        own.merge(self.server.as_ref().map_or_else(|| self.api(), |it| it.for_socket(self.api())))
    }

    pub fn network_routes(self: &Arc<Self>, mesh: &Mesh) -> Routers {
        let for_servers = mesh.for_servers(self.node.routes().merge(mesh.greeting_route()));
        let members_only =
            async || (StatusCode::FORBIDDEN, "a member's certificate gives no access to this");
        let (members, others) = match &self.server {
            Some(server) => (
                for_servers.merge(server.member_routes(mesh)),
                server.for_network(self.api()).merge(server.join_route()),
            ),
            None => (for_servers, Router::new().fallback(is_a_worker)),
        };
        Routers { members: members.fallback(members_only), others }
    }

    fn api(self: &Arc<Self>) -> Router {
        let info = Router::new().route("/v1/trueup/agent", get(info)).with_state(self.clone());
        let Some(server) = &self.server else {
            return info.merge(self.node.routes()).fallback(is_a_worker);
        };
        let unknown = async |method: Method, uri: Uri| {
            (
                StatusCode::NOT_FOUND,
                format!("the trueup agent has no route {method} {}", uri.path()),
            )
        };
        info.merge(server.routes())
            .merge(relay::to_any_node(self.node.routes(), server.clone(), self.node_id.clone()))
            .fallback(unknown)
            .layer(from_fn_with_state(self.clone(), refresh_before_planning))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
    }

    async fn ask(&self, call: NodeCall) -> Result<NodeReply, ApiError> {
        let silent =
            |_| ApiError(StatusCode::SERVICE_UNAVAILABLE, "no server with a quorum answers".into());
        timeout(CALL_LIMIT, self.link.call(call)).await.map_err(silent)?
    }
}

async fn is_a_worker() -> (StatusCode, &'static str) {
    (StatusCode::FORBIDDEN, IS_A_WORKER)
}

/// Nothing tells the node when another program takes a port, or an engine comes up.
async fn refresh_before_planning(State(agent): Shared, request: Request, next: Next) -> Response {
    if request.uri().path().ends_with("/plan") {
        agent.node.refresh().await;
    }
    next.run(request).await
}

async fn info(State(agent): Shared) -> Json<AgentInfo> {
    Json(AgentInfo {
        version: VERSION.to_owned(),
        pid: std::process::id(),
        node_id: agent.node_id.clone(),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DrainQuery {
    /// How long allocations may take to move to other nodes.
    within: Nanos,
    /// How many the caller knows to remain. The answer waits a while for another number.
    known: Option<usize>,
}

async fn drain(
    State(agent): Shared,
    Query(query): Query<DrainQuery>,
) -> Result<StatusCode, ApiError> {
    agent.ask(NodeCall::Drain { within: query.within.min(LONGEST_DRAIN) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remaining(
    State(agent): Shared,
    Query(query): Query<DrainQuery>,
) -> Result<Json<Vec<String>>, ApiError> {
    let reply =
        match timeout(LONGEST_POLL, agent.ask(NodeCall::Remaining { known: query.known })).await {
            Ok(Ok(reply)) => reply,
            _ => agent.ask(NodeCall::Remaining { known: None }).await?,
        };
    Ok(Json(if let NodeReply::Remaining(names) = reply { names } else { Vec::new() }))
}

async fn listen(
    State(agent): Shared,
    Json(request): Json<ListenRequest>,
) -> Result<Json<String>, ApiError> {
    // On a task of its own, so that a caller who goes away does not leave it half done.
    let opened = tokio::spawn(async move { agent.open_to_network(&request).await }).await;
    opened.map_err(ApiError::bad_request)?.map(Json).map_err(ApiError::bad_request)
}

async fn stop(State(agent): Shared) -> StatusCode {
    if let Err(error) =
        agent.data_dir.set_reason_not_to_restart(Some("`trueup agent stop` stopped it"))
    {
        tracing::warn!("a watcher may start the agent again: {error}");
    }
    agent.stop.cancel();
    StatusCode::NO_CONTENT
}
