//! The parts of a running agent, which its routes and background tasks share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::control::server::Server;
use super::link::Link;
use super::mesh::MeshSlot;
use super::node::{self, Settings};
use crate::host::DataDir;
use crate::model::{Nanos, NodeId};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Agent {
    pub data_dir: DataDir,
    pub node_id: NodeId,
    /// A worker has no server.
    pub server: Option<Server>,
    pub node: node::Handle,
    pub link: Arc<Link>,
    pub settings: Settings,
    pub certificate_lifetime: Nanos,
    pub mesh: MeshSlot,
    /// This is held while the agent is being opened to the network.
    pub listen_lock: tokio::sync::Mutex<()>,
    /// Cancelling this stops the agent.
    pub stop: CancellationToken,
    /// This is cancelled when the cluster has removed this machine.
    pub removed: CancellationToken,
}
