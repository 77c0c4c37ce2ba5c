//! The node's link to a server in the same process.

use std::sync::{Arc, OnceLock};

use crate::cluster::Command;
use crate::model::{AllocId, Node, NodeId};
use crate::node::{Upstream, UpstreamError};
use crate::server::Server;
use crate::wire::{AllocReport, Assignment, Lookup, LookupReply};

pub struct InProcess {
    server: Server,
    node_id: OnceLock<NodeId>,
}

impl InProcess {
    pub fn new(server: Server) -> Self {
        Self { server, node_id: OnceLock::new() }
    }

    /// Empty until the node has registered.
    pub fn node_id(&self) -> NodeId {
        self.node_id.get().cloned().unwrap_or_default()
    }

    async fn write(&self, command: Command) -> Result<(), UpstreamError> {
        Ok(self.server.write(command).await.map(drop)?)
    }
}

#[async_trait::async_trait]
impl Upstream for InProcess {
    async fn register(&self, node: Node) -> Result<(), UpstreamError> {
        self.node_id.get_or_init(|| node.id.clone());
        self.write(Command::PutNode(Arc::new(node))).await
    }

    async fn assignment(&self, after_index: u64) -> Result<Assignment, UpstreamError> {
        // An empty answer would make the node stop and delete everything.
        let node = self.node_id.get().ok_or("the node has not registered")?;
        Ok(self.server.wait_for(|state| state.assignment_after(node, after_index)).await)
    }

    async fn report(&self, reports: Vec<AllocReport>) -> Result<(), UpstreamError> {
        self.write(Command::Report(reports)).await
    }

    async fn look_up(&self, lookup: Lookup) -> Result<LookupReply, UpstreamError> {
        Ok(self.server.look_up(&self.node_id(), lookup).await)
    }

    async fn collect(&self, allocs: Vec<AllocId>) -> Result<(), UpstreamError> {
        self.write(Command::Collect { allocs, jobs: Vec::new() }).await
    }
}
