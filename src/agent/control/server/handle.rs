//! The handle to a running server, which the routes and the leader's loops share.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::keyring::Keyring;
use super::liveness::Liveness;
use super::proposal::Proposal;
use crate::agent::control::raft::RaftGroup;
use crate::agent::control::state::{State, Topic};
use crate::agent::mesh::Mesh;
use crate::model::NodeId;

#[derive(Clone)]
pub struct Server {
    pub(super) group: RaftGroup,
    /// The node on this server's machine.
    pub(super) node: NodeId,
    pub(super) keyring: Keyring,
    pub(super) liveness: Arc<Liveness>,
    /// The queue of this server's leader loop.
    pub(super) proposals: mpsc::Sender<Proposal>,
    /// For [`crate::api::EPOCH_HEADER`].
    pub(super) epoch: u64,
}

impl Server {
    /// The mesh, which is `None` until the agent listens on the network.
    pub fn network(&self) -> Option<&Mesh> {
        self.group.mesh.get()
    }

    pub fn read<T>(&self, view: impl FnOnce(&State) -> T) -> T {
        self.group.replica.read(view)
    }

    /// Waits until `find` returns something, and asks it again whenever the topic changes. The caller
    /// must set its own timeout.
    pub async fn wait_for<T>(&self, topic: Topic, mut find: impl FnMut(&State) -> Option<T>) -> T {
        self.wait_for_any(|state| find(state).ok_or_else(|| vec![topic.clone()])).await
    }

    /// Like `wait_for`, but `find` names the topics each time that it finds nothing.
    pub(super) async fn wait_for_any<T>(
        &self,
        find: impl FnMut(&State) -> Result<T, Vec<Topic>>,
    ) -> T {
        self.group.replica.wait_for(find).await
    }
}
