//! When the leader last had a heartbeat from each node. Heartbeats are kept only in memory; the log
//! stores only that a node is down or ready.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Server;
use crate::agent::control::state::{Command, State};
use crate::model::{NodeId, NodeStatus};

pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);
const HEARTBEATS_PER_GRACE: u32 = 5;
const LOOKS_PER_GRACE: u32 = 10;

pub struct Liveness {
    /// How long a node may go without a heartbeat before it is down.
    grace: Duration,
    heard: Mutex<HashMap<NodeId, Instant>>,
}

impl Liveness {
    pub fn new(grace: Duration) -> Self {
        Self { grace, heard: Mutex::default() }
    }

    pub fn interval(&self) -> Duration {
        self.grace / HEARTBEATS_PER_GRACE
    }

    pub fn hear(&self, node: &NodeId) {
        self.heard.lock().insert(node.clone(), Instant::now());
    }

    /// Whether the node's grace period has run out. The period starts no earlier than `since`.
    fn has_missed(&self, node: &NodeId, since: Instant) -> bool {
        let heard = self.heard.lock().get(node).map_or(since, |&heard| heard.max(since));
        heard + self.grace < Instant::now()
    }
}

/// Runs for as long as this server leads. In a cluster of one machine it only waits.
pub async fn watch_nodes(server: &Server) {
    let liveness = &server.liveness;
    let others = |state: &State| -> Vec<_> {
        let others = state.nodes().filter(|node| node.id != server.node);
        others.map(|node| (node.id.clone(), node.status)).collect()
    };
    // After an election, or after this leader was itself unreachable or paused, nodes get a second
    // grace period to find it.
    let afresh = || Instant::now() + liveness.grace;
    let mut since = afresh();
    loop {
        server
            .wait_on_machines(|state| state.nodes().any(|it| it.id != server.node).then_some(()))
            .await;
        let began = Instant::now();
        tokio::time::sleep(liveness.grace / LOOKS_PER_GRACE).await;
        if server.catch_up().await.is_err() || began.elapsed() > liveness.grace / 2 {
            since = afresh();
        }
        for (node, status) in server.read(others) {
            if status == NodeStatus::Ready && liveness.has_missed(&node, since) {
                tracing::warn!("node {node} has been silent for {:?}, and is down", liveness.grace);
                // If this write fails, the next check tries again.
                let _ =
                    server.write(Command::SetNodeStatus { node, status: NodeStatus::Down }).await;
            } else if status == NodeStatus::Down && fastrand::u32(..LOOKS_PER_GRACE) == 0 {
                call_back(server, &node);
            }
        }
    }
}

/// Contacts a node that is down. Every server address that it knows may have changed, and then it
/// cannot make contact itself.
fn call_back(server: &Server, node: &NodeId) {
    let member = server.read(|state| state.access().member(node).cloned());
    if let Some((mesh, member)) = server.group.mesh.get().cloned().zip(member) {
        let greet = async move { mesh.greet(&member).await };
        tokio::spawn(tokio::time::timeout(server.liveness.grace, greet));
    }
}
