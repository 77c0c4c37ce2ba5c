//! Runs the agent in this process until it is told to stop.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::upstream::InProcess;
use super::{AgentError, DataDir, VERSION};
use crate::cluster::{Command, Retention};
use crate::model::NodeId;
use crate::node::{self, Settings};
use crate::server::{ApiError, MAX_BODY_BYTES, Server};
use crate::wire::AgentInfo;

#[derive(Clone)]
struct Agent {
    data_dir: DataDir,
    server: Server,
    node_id: NodeId,
    stop: CancellationToken,
}

pub async fn run(data_dir: &DataDir, settings_file: Option<&Path>) -> Result<(), AgentError> {
    let settings = data_dir.settings(settings_file)?;
    data_dir.prepare()?;
    let _lock = data_dir.lock()?;
    let listen = |kind| signal(kind).map_err(AgentError::at("signals"));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // Other variables of systemd's are inherited by everything that a service starts.
    let under_systemd =
        std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    data_dir.set_reason_not_to_restart(under_systemd.then_some("systemd runs it"))?;

    let stop_server = CancellationToken::new();
    let (server, mut leader) =
        Server::start(&data_dir.state_file(), retention(&settings), stop_server.clone()).await?;
    let link = Arc::new(InProcess::new(server.clone()));
    let node = Arc::new(node::start(data_dir.path(), settings, link.clone()).await?);
    let agent = Agent {
        data_dir: data_dir.clone(),
        server,
        node_id: link.node_id(),
        stop: CancellationToken::new(),
    };
    if agent.server.read(|state| state.node(&agent.node_id).is_some_and(|node| node.drain)) {
        agent.set_drain(false).await?;
    }

    let socket = data_dir.socket()?;
    // The lock is ours, so a socket that is there was left by an agent that died.
    let _ = std::fs::remove_file(&socket.path);
    let listener = UnixListener::bind(&socket.path).map_err(AgentError::at(&socket.path))?;
    let api = tokio::spawn(axum::serve(listener, routes(&agent, &node)).into_future());
    tracing::info!("trueup {VERSION} is ready on {}", data_dir.path().join("agent.sock").display());
    let leader_died = tokio::select! {
        () = agent.stop.cancelled() => None,
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        ended = &mut leader => ended.err(),
    };
    api.abort();
    let _ = std::fs::remove_file(&socket.path);
    node.shutdown().await;
    if let Some(error) = leader_died {
        return Err(crate::server::WriteError::Unavailable(error.to_string()).into());
    }
    stop_server.cancel();
    let _ = leader.await;
    tracing::info!("stopped; its tasks keep running");
    Ok(())
}

fn retention(settings: &Settings) -> Retention {
    let default = Retention::default();
    Retention {
        max_age: settings.job_gc_threshold.unwrap_or(default.max_age),
        ended_allocs_per_node: settings.gc_max_allocs.unwrap_or(default.ended_allocs_per_node),
    }
}

fn routes(agent: &Agent, node: &Arc<node::Handle>) -> Router {
    let unknown = |method: Method, uri: Uri| async move {
        ApiError(
            StatusCode::NOT_FOUND,
            format!("the trueup agent has no route {method} {}", uri.path()),
        )
    };
    Router::new()
        .route("/v1/trueup/agent", get(info))
        .route("/v1/trueup/agent/drain", post(drain))
        .route("/v1/trueup/agent/stop", post(stop))
        .with_state(agent.clone())
        .merge(agent.server.routes())
        .merge(node.routes())
        .fallback(unknown)
        .layer(axum::middleware::from_fn_with_state(node.clone(), refresh_before_planning))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// Nothing tells the node when another program takes a port, or an engine comes up.
async fn refresh_before_planning(
    State(node): State<Arc<node::Handle>>,
    request: Request,
    next: Next,
) -> axum::response::Response {
    if request.uri().path().ends_with("/plan") {
        node.refresh().await;
    }
    next.run(request).await
}

impl Agent {
    async fn set_drain(&self, drain: bool) -> Result<(), crate::server::WriteError> {
        self.server
            .write(Command::SetNodeDrain {
                node: self.node_id.clone(),
                drain: drain.then_some(crate::cluster::Drain {
                    deadline: Some(crate::model::Time(0)),
                    ignore_system_jobs: false,
                }),
            })
            .await
            .map(drop)
    }
}

async fn info(State(agent): State<Agent>) -> Json<AgentInfo> {
    Json(AgentInfo { version: VERSION.to_owned(), pid: std::process::id(), node_id: agent.node_id })
}

async fn drain(State(agent): State<Agent>) -> Result<StatusCode, ApiError> {
    agent.set_drain(true).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn stop(State(agent): State<Agent>) -> StatusCode {
    if let Err(error) =
        agent.data_dir.set_reason_not_to_restart(Some("`trueup agent stop` stopped it"))
    {
        tracing::warn!("a watcher may start the agent again: {error}");
    }
    agent.stop.cancel();
    StatusCode::NO_CONTENT
}
