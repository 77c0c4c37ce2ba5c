//! The node's link to the servers: to the one in this process if that can serve, else to another.

mod heartbeat;
mod work;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use crate::agent::control::server::{ApiError, Server};
use crate::agent::mesh::{CallError, MeshSlot};
use crate::agent::node::{Upstream, UpstreamError};
use crate::api::{AllocReport, Assignment, Lookup, LookupReply, Member, NodeCall, NodeReply};
use crate::model::{AllocId, Node, NodeId};

/// Planning waits for a registration, so one that hangs is left to the next heartbeat.
const REGISTER_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
enum Via {
    OwnServer,
    Other(Member),
}

pub struct Link {
    node: NodeId,
    server: Option<Server>,
    mesh: MeshSlot,
    /// The server that answered the last heartbeat. A change ends the calls that are under way.
    via: watch::Sender<Option<Via>>,
    /// When the node is out of touch unless another heartbeat is answered.
    overdue_at: watch::Sender<Option<Instant>>,
    /// Held while it is sent, so that an older one cannot overtake.
    unsent: Mutex<Description>,
    has_registered: watch::Sender<bool>,
    work: watch::Sender<work::Work>,
    /// Holds the last assignment, for a start while no server can be reached.
    file: PathBuf,
}

#[derive(Default)]
struct Description {
    node: Option<Arc<Node>>,
    is_sent: bool,
}

fn unavailable(why: impl ToString) -> ApiError {
    ApiError(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

impl Link {
    pub fn new(node: NodeId, server: Option<Server>, mesh: MeshSlot, file: PathBuf) -> Self {
        let via = watch::Sender::new(mesh.get().is_none().then_some(Via::OwnServer));
        let (overdue_at, unsent, has_registered, work) = Default::default();
        Self { node, server, mesh, via, overdue_at, unsent, has_registered, work, file }
    }

    /// Waits for a server if none has answered yet. The caller owns the deadline.
    pub async fn call(&self, call: NodeCall) -> Result<NodeReply, ApiError> {
        let mut via = self.via.subscribe();
        let chosen = via.wait_for(Option::is_some).await.ok().and_then(|via| via.clone());
        let chosen = chosen.ok_or_else(|| unavailable("the agent is stopping"))?;
        tokio::select! {
            reply = self.call_via(&chosen, call) => reply,
            _ = via.changed() => Err(unavailable("the server was out of reach")),
        }
    }

    async fn call_via(&self, via: &Via, call: NodeCall) -> Result<NodeReply, ApiError> {
        let reply = match (via, &self.server, self.mesh.get()) {
            (Via::OwnServer, Some(server), _) => {
                Box::pin(server.answer_node(&self.node, call)).await?
            }
            (Via::Other(server), _, Some(mesh)) => {
                Box::pin(mesh.call(server, "node", &call)).await.map_err(|error| match error {
                    CallError::Answered(status, why) => ApiError(status, why),
                    error => unavailable(error),
                })?
            }
            _ => return Err(unavailable("there is no server")),
        };
        if let (NodeReply::Removed, Some(mesh)) = (&reply, self.mesh.get()) {
            mesh.note_removal();
        }
        Ok(reply)
    }

    pub async fn until_registered(&self) {
        let _ = self.has_registered.subscribe().wait_for(|&it| it).await;
    }

    async fn send_description(&self, description: &mut Description) -> Result<(), ApiError> {
        let Some(described) = description.node.clone().filter(|_| !description.is_sent) else {
            return Ok(());
        };
        let is_starting = !*self.has_registered.borrow();
        self.call(NodeCall::Register { described, is_starting }).await?;
        description.is_sent = true;
        self.has_registered.send_replace(true);
        Ok(())
    }

    async fn ask(&self, call: NodeCall) -> Result<NodeReply, UpstreamError> {
        Ok(self.call(call).await.map_err(|refusal| refusal.1)?)
    }
}

#[async_trait::async_trait]
impl Upstream for Link {
    /// A member of a cluster starts without one, and a heartbeat makes up for it.
    async fn register(&self, node: Node) -> Result<(), UpstreamError> {
        let mut description = self.unsent.lock().await;
        *description = Description { node: Some(Arc::new(node)), is_sent: false };
        if self.mesh.get().is_none() {
            self.send_description(&mut description).await.map_err(|refusal| refusal.1)?;
        } else if self.overdue_at.borrow().is_some_and(|at| at > Instant::now()) {
            let _ = timeout(REGISTER_LIMIT, self.send_description(&mut description)).await;
        }
        Ok(())
    }

    async fn assignment(&self, after_index: u64) -> Assignment {
        self.next_assignment(after_index).await
    }

    async fn report(&self, mut reports: Vec<AllocReport>) -> Result<(), UpstreamError> {
        self.note_ends(&mut reports);
        self.ask(NodeCall::Report(reports)).await.map(drop)
    }

    async fn look_up(&self, lookup: Lookup) -> Result<LookupReply, UpstreamError> {
        match self.ask(NodeCall::LookUp(lookup)).await? {
            NodeReply::LookUp(reply) => Ok(reply),
            _ => Err("this machine is not a member of the cluster".into()),
        }
    }

    async fn collect(&self, allocs: Vec<AllocId>) -> Result<(), UpstreamError> {
        self.ask(NodeCall::Collect(allocs)).await.map(drop)
    }
}
