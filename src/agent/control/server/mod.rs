//! The server: Nomad's HTTP API over the replicated state, and the leader's work.

pub mod catalogue;
mod gate;
mod http;
mod keyring;
mod leader;
mod liveness;
mod lookups;
mod machines;
mod member_routes;
mod members;
mod node_calls;
mod quorum;
mod roles;
mod routes;
mod seating;
mod snapshot;
mod tokens;
pub mod views;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::agent::control::raft::{Group, Topic};
use crate::agent::control::state::{Rejection, Retention, State};
use crate::agent::mesh::Mesh;
use crate::model::NodeId;
use leader::Leader;
use liveness::Liveness;

pub use http::{ApiError, MAX_BODY_BYTES};
pub use keyring::Keyring;
pub use snapshot::Snapshot;

const QUEUED_WRITES: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
}

pub struct Settings {
    /// The node on this server's machine.
    pub node: NodeId,
    pub keyring: Keyring,
    pub retention: Retention,
    pub heartbeat_grace: Option<Duration>,
}

#[derive(Clone)]
pub struct Server {
    group: Group,
    node: NodeId,
    keyring: Keyring,
    liveness: Arc<Liveness>,
    proposals: mpsc::Sender<quorum::Proposal>,
}

impl Server {
    /// Starts the server. The returned task ends after `stop` is cancelled, once leadership has
    /// been handed over.
    pub fn start(
        group: Group,
        settings: Settings,
        stop: CancellationToken,
    ) -> (Self, JoinHandle<()>) {
        let Settings { node, keyring, retention, heartbeat_grace } = settings;
        // If variables exist, a new key would not decrypt them, and would hide that the old key is
        // lost.
        if group.standing().borrow().alone
            && group.replica.read(|state| state.variables().next().is_none())
            && let Err(error) = keyring.create_if_absent()
        {
            tracing::error!("variables cannot be stored: {error}");
        }
        let (proposals, queue) = mpsc::channel(QUEUED_WRITES);
        let liveness = Arc::new(Liveness::new(heartbeat_grace.unwrap_or(liveness::DEFAULT_GRACE)));
        let server = Self { group: group.clone(), node, keyring, liveness, proposals };
        let leader = Leader { server: server.clone(), retention, queue };
        let task = tokio::spawn(async move {
            // The leader has its own task, so that a long scheduler round does not delay the
            // handling of an election.
            let mut leading = tokio::spawn(leader.run());
            tokio::select! {
                () = group.run(stop) => leading.abort(),
                _ = &mut leading => {}
            }
        });
        (server, task)
    }

    pub fn routes(&self) -> axum::Router {
        let own = machines::routes().merge(members::routes()).merge(tokens::routes());
        routes::all().merge(own).with_state(self.clone())
    }

    /// The mesh, which is `None` until the agent listens on the network.
    pub fn network(&self) -> Option<&Mesh> {
        self.group.mesh.get()
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.group.replica.read(look)
    }

    /// Waits until `find` returns something. The caller must set its own timeout.
    pub async fn wait_for<T>(&self, look: impl FnMut(&State) -> Option<T>) -> T {
        self.group.replica.wait_for(look).await
    }

    /// Like `wait_for`, but wakes only when nodes, members or the Raft membership change.
    async fn wait_on_machines<T>(&self, look: impl FnMut(&State) -> Option<T>) -> T {
        self.group.replica.wait_on(Topic::Machines, look).await
    }
}
