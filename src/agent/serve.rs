//! Runs the agent in this process until it is told to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::control::raft::{self, Condition, RaftGroup};
use super::control::server::{self, Server, WriteError};
use super::control::state::{FOUNDER, Retention};
use super::daemon::{Agent, VERSION};
use super::error::AgentError;
use super::join::{has_joined_with, join_cluster};
use super::link::Link;
use super::listener::Listener;
use super::memory;
use super::mesh::{Invitation, Membership, MeshSlot};
use super::node::{self, Settings};
use super::settings::{StartedWith, read_settings};
use super::start_rules::{Found, Refusal, Role, Start};
#[cfg(test)]
use crate::agent::simulation::seams;
use crate::api::ListenRequest;
use crate::host::DataDir;
use crate::model::{Nanos, NodeId};

/// After this long the agent answers on its socket, even if it has found no quorum to register
/// with.
const REGISTER_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for an agent that cannot find out whether its tasks still run.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a stopping agent waits for its last writes.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a removed member waits for its tasks to stop.
const STOP_TASKS_TIMEOUT: Duration = Duration::from_secs(600);
/// A removed member waits this long before it exits, so that the request that removed it can still
/// get its reply.
const REPLY_GRACE: Duration = Duration::from_millis(200);

pub struct AgentOptions {
    pub settings_file: Option<PathBuf>,
    pub listen: Option<ListenRequest>,
    pub join: Option<Invitation>,
    pub certificate_lifetime: Option<Nanos>,
}

pub async fn run(data_dir: &DataDir, options: AgentOptions) -> Result<(), AgentError> {
    memory::configure_allocator();
    let settings = read_settings(data_dir, options.settings_file.as_deref())?;
    data_dir.prepare()?;
    let _lock = data_dir.lock()?;
    check_folder(data_dir, options.join.is_some())?;
    let node_id = node::id(data_dir.path())?;
    let started_with = StartedWith::update(
        data_dir,
        options.settings_file.as_deref(),
        options.certificate_lifetime,
    )?;
    let certificate_lifetime = started_with.certificate_lifetime();
    let (membership, listener) = bind_and_join(data_dir, &node_id, &options, &settings).await?;

    let subscribe = |kind| signal(kind).map_err(AgentError::at("signals"));
    let (mut terminate, mut interrupt) =
        (subscribe(SignalKind::terminate())?, subscribe(SignalKind::interrupt())?);
    // systemd's other variables prove nothing, because every child of a service inherits them.
    let under_systemd =
        std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    data_dir.set_reason_not_to_restart(under_systemd.then_some("systemd runs it"))?;

    let raft_id = membership.as_ref().map_or(Some(FOUNDER), |it| it.member.raft_id);
    let mesh = MeshSlot::default();
    if let Some(membership) = membership {
        let _ = mesh.set(data_dir.open_mesh(membership, certificate_lifetime)?);
    }
    let stop_server = CancellationToken::new();
    let (server, mut serving) = match raft_id {
        Some(id) => {
            let group = RaftGroup::open(data_dir.state_file(), id, mesh.clone()).await?;
            let (server, task) = Server::start(
                group,
                server_settings(data_dir, &node_id, &settings),
                stop_server.clone(),
            );
            (Some(server), task)
        }
        None => (None, tokio::spawn(stop_server.clone().cancelled_owned())),
    };
    let link = Arc::new(Link::new(
        node_id.clone(),
        server.clone(),
        mesh.clone(),
        data_dir.assignment_file(),
    ));
    let agent = Arc::new(Agent {
        node: node::start(data_dir.path(), settings.clone(), link.clone()).await?,
        data_dir: data_dir.clone(),
        certificate_lifetime,
        stop: CancellationToken::new(),
        removed: CancellationToken::new(),
        listen_lock: Default::default(),
        node_id,
        server,
        link: link.clone(),
        settings,
        mesh,
    });
    #[cfg(test)]
    seams::agent_started(&agent);
    tokio::spawn(
        agent.stop.clone().run_until_cancelled_owned(memory::return_freed_memory(agent.clone())),
    );
    let assignment_sync = tokio::spawn(async move { link.sync_assignment().await });
    match (agent.mesh.get(), listener) {
        (Some(mesh), listener) => agent.serve_network(mesh, listener.map(|it| it.socket)),
        (None, Some(listener)) => agent.found_cluster(listener).await?,
        (None, None) => {}
    }
    // The command that has started the agent must not be told that tasks run which have ended.
    if timeout(REGISTER_TIMEOUT, agent.link.until_registered()).await.is_ok() {
        let _ = timeout(REPORT_TIMEOUT, agent.node.until_reported()).await;
    }

    let socket = data_dir.socket()?;
    // This process holds the lock, so any existing socket was left by an agent that died.
    let _ = std::fs::remove_file(&socket.path);
    let unix_listener = UnixListener::bind(&socket.path).map_err(AgentError::at(&socket.path))?;
    let api = tokio::spawn(axum::serve(unix_listener, agent.socket_routes()).into_future());
    tracing::info!("trueup {VERSION} is ready on {}", data_dir.path().join("agent.sock").display());
    let stop_if_removed = async {
        agent.removed.cancelled().await;
        assignment_sync.abort();
        stop_all_tasks(&agent).await;
    };
    let server_died = tokio::select! {
        () = agent.stop.cancelled() => None,
        () = stop_if_removed => None,
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        ended = &mut serving => {
            let problem = agent.server.as_ref().and_then(Server::problem);
            let panic = ended.err().map(|it| it.to_string());
            Some(problem.or(panic).unwrap_or_else(|| "the server ended".to_owned()))
        }
    };
    agent.stop.cancel();
    api.abort();
    let _ = std::fs::remove_file(&socket.path);
    let shut_down = async {
        agent.node.shutdown().await;
        if server_died.is_none() {
            stop_server.cancel();
            let _ = serving.await;
        }
    };
    let is_late = timeout(SHUTDOWN_TIMEOUT, shut_down).await.is_err();
    let unfinished = || format!("its last writes have not ended within {SHUTDOWN_TIMEOUT:?}");
    if let Some(cause) = server_died.or_else(|| is_late.then(unfinished)) {
        let why = format!("the agent stops, and its tasks keep running: {cause}");
        return Err(WriteError::Unavailable(why).into());
    }
    if !agent.removed.is_cancelled() {
        tracing::info!("stopped; its tasks keep running");
    }
    Ok(())
}

/// Binds the port and joins a cluster, as the options and the stored membership say. Returns the
/// membership if there is one, and the listener if the port could be bound.
async fn bind_and_join(
    data_dir: &DataDir,
    node_id: &NodeId,
    options: &AgentOptions,
    settings: &Settings,
) -> Result<(Option<Membership>, Option<Listener>), AgentError> {
    let mut membership = data_dir.membership()?;
    let listener = match (&options.listen, &membership) {
        (Some(asked), _) => Some(Listener::bind(asked, settings).await?),
        // A new invitation must not be passed over because the port could not be bound.
        (None, Some(membership))
            if options.join.as_ref().is_some_and(|it| !has_joined_with(membership, it)) =>
        {
            Some(Listener::bind(&membership.listen, settings).await?)
        }
        // Tasks must start even if the machine's address is gone, or has not come up yet.
        (None, Some(membership)) => Listener::bind(&membership.listen, settings)
            .await
            .inspect_err(|error| {
                tracing::error!("{error}; if the address has changed, start with --listen")
            })
            .ok(),
        (None, None) => None,
    };
    if let Some((invitation, listener)) = options.join.as_ref().zip(listener.as_ref()) {
        membership = Some(
            join_cluster(
                data_dir,
                node_id,
                listener,
                invitation,
                StartedWith::read(data_dir)?.certificate_lifetime(),
            )
            .await?,
        );
        check_folder(data_dir, false)?;
    }
    if let Some((membership, listener)) = membership.as_mut().zip(listener.as_ref())
        && (listener.address != membership.member.address || listener.request != membership.listen)
    {
        listener.record_in(membership);
        data_dir.save_membership(membership)?;
    }
    Ok((membership, listener))
}

/// Fails unless the agent may start. A join replaces the membership and what belongs with it, so
/// before one only what it would keep or could not read is checked.
fn check_folder(data_dir: &DataDir, is_before_join: bool) -> Result<(), AgentError> {
    let findings = data_dir.inspect()?;
    let is_unreadable = matches!(findings.membership, Found::Unreadable(_));
    match findings.decide() {
        Err(refusal)
            if !is_before_join || is_unreadable || matches!(refusal, Refusal::NodeId { .. }) =>
        {
            Err(AgentError::Invalid(refusal.explain(data_dir)))
        }
        // The file may have held jobs, which a join would abandon.
        Err(refusal @ Refusal::Store(Role::Alone, _)) if data_dir.state_file().exists() => {
            Err(AgentError::Invalid(refusal.explain(data_dir)))
        }
        Ok(Start::WithoutLog(_)) if matches!(findings.store, Ok((Condition::Absent, _))) => {
            Ok(raft::mark_as_lost(&data_dir.state_file())?)
        }
        _ => Ok(()),
    }
}

fn server_settings(data_dir: &DataDir, node: &NodeId, settings: &Settings) -> server::Settings {
    let default = Retention::default();
    server::Settings {
        node: node.clone(),
        keyring: server::Keyring::in_folder(data_dir.path()),
        heartbeat_grace: settings.heartbeat_grace.map(Nanos::to_std),
        retention: Retention {
            max_age: settings.job_gc_threshold.unwrap_or(default.max_age),
            ended_allocs_per_node: settings.gc_max_allocs.unwrap_or(default.ended_allocs_per_node),
        },
    }
}

/// Stops the tasks of a removed member, because the cluster already runs them elsewhere.
async fn stop_all_tasks(agent: &Agent) {
    tracing::warn!("this machine was removed from the cluster, so its tasks and its agent stop");
    let _ = agent.data_dir.set_reason_not_to_restart(Some("it was removed from its cluster"));
    agent.link.stop_all_for_good();
    if timeout(STOP_TASKS_TIMEOUT, agent.node.until_idle()).await.is_err() {
        tracing::error!("some tasks are still running after {STOP_TASKS_TIMEOUT:?}");
    }
    tokio::time::sleep(REPLY_GRACE).await;
}
