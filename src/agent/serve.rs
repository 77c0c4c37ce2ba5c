//! Runs the agent in this process until it is told to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use super::place::{self, Door};
use super::{AgentError, VERSION};
use crate::agent::control::raft::Group;
use crate::agent::control::server::{self, Server, WriteError};
use crate::agent::control::state::{FOUNDER, Retention};
use crate::agent::mesh::{Invitation, Membership, Mesh, MeshSlot};
use crate::agent::node::{self, Settings};
use crate::api::ListenRequest;
use crate::host::DataDir;
use crate::model::{Nanos, NodeId};

/// A member answers on its socket after this, even if it has found no quorum to register with.
const REGISTER_LIMIT: Duration = Duration::from_secs(2);
const REBIND_PAUSE: Duration = Duration::from_secs(2);
/// For the tasks of a removed member.
const LAST_STOP_LIMIT: Duration = Duration::from_secs(600);
/// Lets the request that removed this very machine get its answer.
const FAREWELL: Duration = Duration::from_millis(200);

pub struct Options {
    pub settings_file: Option<PathBuf>,
    pub listen: Option<ListenRequest>,
    pub join: Option<Invitation>,
    pub certificate_lifetime: Nanos,
}

pub(super) struct Agent {
    pub data_dir: DataDir,
    pub node_id: NodeId,
    /// A worker has none.
    pub server: Option<Server>,
    pub node: node::Handle,
    pub link: Arc<Link>,
    pub stop: CancellationToken,
    settings: Settings,
    certificate_lifetime: Nanos,
    mesh: MeshSlot,
    /// Held while the agent is being opened to the network.
    opening: tokio::sync::Mutex<()>,
    removed: CancellationToken,
}

/// Left to itself, glibc raises this threshold, and each thread that has once built a snapshot then
/// keeps the memory for good.
fn return_large_buffers_to_the_kernel() {
    // SAFETY: it takes two numbers, and the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

pub async fn run(data_dir: &DataDir, options: Options) -> Result<(), AgentError> {
    return_large_buffers_to_the_kernel();
    let settings = super::read_settings(data_dir, options.settings_file.as_deref())?;
    data_dir.prepare()?;
    let _lock = data_dir.lock()?;
    let node_id = node::id(data_dir.path())?;
    let (membership, door) = take_place(data_dir, &node_id, &options, &settings).await?;

    let listen = |kind| signal(kind).map_err(AgentError::at("signals"));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // Other variables of systemd's are inherited by everything that a service starts.
    let under_systemd =
        std::env::var("SYSTEMD_EXEC_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    data_dir.set_reason_not_to_restart(under_systemd.then_some("systemd runs it"))?;

    let raft_id = membership.as_ref().map_or(Some(FOUNDER), |it| it.member.raft_id);
    let mesh = MeshSlot::default();
    if let Some(membership) = membership {
        let _ = mesh.set(data_dir.mesh(membership, options.certificate_lifetime)?);
    }
    let stop_server = CancellationToken::new();
    let (server, mut serving) = match raft_id {
        Some(id) => {
            let group = open_group(data_dir, id, &mesh).await?;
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
        certificate_lifetime: options.certificate_lifetime,
        stop: CancellationToken::new(),
        removed: CancellationToken::new(),
        opening: Default::default(),
        node_id,
        server,
        link: link.clone(),
        settings,
        mesh,
    });
    let supply = tokio::spawn(async move { link.supply_work().await });
    match (agent.mesh.get(), door) {
        (Some(mesh), door) => agent.go_online(mesh, door.map(|door| door.listener)),
        (None, Some(door)) => agent.found_cluster(door).await?,
        (None, None) => {}
    }
    let _ = timeout(REGISTER_LIMIT, agent.link.until_registered()).await;

    let socket = data_dir.socket()?;
    // The lock is ours, so a socket that is there was left by an agent that died.
    let _ = std::fs::remove_file(&socket.path);
    let listener = UnixListener::bind(&socket.path).map_err(AgentError::at(&socket.path))?;
    let api = tokio::spawn(axum::serve(listener, agent.socket_routes()).into_future());
    tracing::info!("trueup {VERSION} is ready on {}", data_dir.path().join("agent.sock").display());
    let wind_up = async {
        agent.removed.cancelled().await;
        supply.abort();
        agent.stop_all_tasks().await;
    };
    let server_died = tokio::select! {
        () = agent.stop.cancelled() => None,
        () = wind_up => None,
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        ended = &mut serving => Some(ended.err().map_or_else(|| "the server ended".to_owned(), |it| it.to_string())),
    };
    agent.stop.cancel();
    api.abort();
    let _ = std::fs::remove_file(&socket.path);
    agent.node.shutdown().await;
    if let Some(cause) = server_died {
        return Err(WriteError::Unavailable(cause).into());
    }
    stop_server.cancel();
    let _ = serving.await;
    if !agent.removed.is_cancelled() {
        tracing::info!("stopped; its tasks keep running");
    }
    Ok(())
}

/// The machine's membership, after joining if that is asked, and its port if that can be bound.
async fn take_place(
    data_dir: &DataDir,
    node_id: &NodeId,
    options: &Options,
    settings: &Settings,
) -> Result<(Option<Membership>, Option<Door>), AgentError> {
    let mut membership = data_dir.membership()?;
    let door = match (&options.listen, &membership) {
        (Some(asked), _) => Some(Door::open(asked, settings).await?),
        // Tasks must start even if the machine's address is gone, or has not come up yet.
        (None, Some(membership)) => Door::open(&membership.listen, settings)
            .await
            .inspect_err(|error| {
                tracing::error!("{error}; if the address has changed, start with --listen")
            })
            .ok(),
        (None, None) => None,
    };
    if let Some((invitation, door)) = options.join.as_ref().zip(door.as_ref()) {
        membership = Some(
            place::join(data_dir, node_id, door, invitation, options.certificate_lifetime).await?,
        );
    }
    if let Some(membership) = &mut membership {
        data_dir.check(membership)?;
        if let Some(door) = door
            .as_ref()
            .filter(|it| it.address != membership.member.address || it.request != membership.listen)
        {
            door.note_in(membership);
            data_dir.save(membership)?;
        }
    }
    Ok((membership, door))
}

async fn open_group(data_dir: &DataDir, id: u64, mesh: &MeshSlot) -> Result<Group, AgentError> {
    let group = Group::open(data_dir.state_file(), id, mesh.clone()).await?;
    let has_company = !group.standing().borrow().alone
        || group.replica.read(|it| it.access().members().count() > 1);
    if has_company && mesh.get().is_none() {
        let file = data_dir.membership_file();
        return Err(AgentError::Invalid(format!(
            "this is a server of a cluster, but {} is gone; `trueup cluster recover` makes it the only one",
            file.display()
        )));
    }
    Ok(group)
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

impl Agent {
    /// Opens a running agent. Returns its address.
    pub async fn open_to_network(
        self: &Arc<Self>,
        request: &ListenRequest,
    ) -> Result<String, AgentError> {
        let _alone = self.opening.lock().await;
        if let Some(membership) = self.mesh.get().map(Mesh::membership) {
            return Err(AgentError::Invalid(format!(
                "an agent already runs on this data folder, and listens on {}; stop it to change that",
                membership.listen.listen
            )));
        }
        let door = Door::open(request, &self.settings).await?;
        let address = door.address.clone();
        self.found_cluster(door).await.map(|()| address)
    }

    async fn found_cluster(self: &Arc<Self>, door: Door) -> Result<(), AgentError> {
        let Some(server) = &self.server else { return Ok(()) };
        let membership = place::found(&self.data_dir, server, &self.node_id, &door).await?;
        let mesh = self.data_dir.mesh(membership, self.certificate_lifetime)?;
        self.go_online(self.mesh.get_or_init(|| mesh), Some(door.listener));
        Ok(())
    }

    fn go_online(self: &Arc<Self>, mesh: &Mesh, listener: Option<TcpListener>) {
        let (routers, serving) = (self.network_routes(mesh), mesh.clone());
        tokio::spawn(async move {
            let listener = match listener {
                Some(listener) => listener,
                None => bind_when_possible(&serving.membership().listen.listen).await,
            };
            tracing::info!("listening for TLS at {}", serving.me().address);
            serving.serve(listener, routers).await;
        });
        if let Some(server) = self.server.clone() {
            tokio::spawn(server.share_roster(mesh.clone()));
        }
        let (agent, mesh) = (self.clone(), mesh.clone());
        tokio::spawn(async move {
            if agent.stop.run_until_cancelled(agent.link.keep_in_touch(&mesh)).await.is_some() {
                agent.removed.cancel();
            }
        });
    }

    /// The cluster runs them elsewhere by now.
    async fn stop_all_tasks(&self) {
        tracing::warn!(
            "this machine was removed from the cluster, so its tasks and its agent stop"
        );
        let _ = self.data_dir.set_reason_not_to_restart(Some("it was removed from its cluster"));
        self.link.withdraw_work();
        if timeout(LAST_STOP_LIMIT, self.node.until_idle()).await.is_err() {
            tracing::error!("some tasks are still running after {LAST_STOP_LIMIT:?}");
        }
        tokio::time::sleep(FAREWELL).await;
    }
}

async fn bind_when_possible(address: &str) -> TcpListener {
    loop {
        tokio::time::sleep(REBIND_PAUSE).await;
        if let Ok(listener) = TcpListener::bind(address).await {
            return listener;
        }
    }
}
