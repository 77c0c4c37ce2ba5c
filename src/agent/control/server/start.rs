//! Starts a server: its Raft group and its leader loop.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::leader::Leader;
use super::liveness::{self, Liveness};
use super::{Keyring, Server};
use crate::agent::control::raft::RaftGroup;
use crate::agent::control::state::Retention;
use crate::model::NodeId;

const QUEUED_WRITES: usize = 1024;

pub struct Settings {
    /// The node on this server's machine.
    pub node: NodeId,
    pub keyring: Keyring,
    pub retention: Retention,
    pub heartbeat_grace: Option<Duration>,
}

impl Server {
    /// Starts the server. The returned task ends after `stop` is cancelled, once leadership has
    /// been handed over. It ends earlier if the server fails, and [`Self::problem`] then says why.
    pub fn start(
        group: RaftGroup,
        settings: Settings,
        stop: CancellationToken,
    ) -> (Self, JoinHandle<()>) {
        let Settings { node, keyring, retention, heartbeat_grace } = settings;
        // If variables exist, a new key would not decrypt them, and would hide that the old key is
        // lost.
        let may_create = group.status().borrow().alone
            && group.replica.read(|state| state.variables().next().is_none());
        if let Err(error) = if may_create { keyring.create_if_absent() } else { keyring.load() } {
            tracing::error!("variables cannot be stored: {error}");
        }
        let (proposals, queue) = mpsc::channel(QUEUED_WRITES);
        let liveness = Arc::new(Liveness::new(heartbeat_grace.unwrap_or(liveness::DEFAULT_GRACE)));
        let server = Self {
            group: group.clone(),
            node,
            keyring,
            liveness,
            proposals,
            epoch: fastrand::u64(..),
        };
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
}
