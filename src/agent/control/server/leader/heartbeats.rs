//! Marks a node as down when its heartbeats stop.

use tokio::time::Instant;

use crate::agent::control::server::Server;
use crate::agent::control::state::{Command, State, Topic};
use crate::model::{NodeId, NodeStatus};

const CHECKS_PER_GRACE: u32 = 10;

/// Runs for as long as this server leads. In a cluster of one machine it only waits.
pub async fn watch_nodes(server: &Server) {
    let liveness = &server.liveness;
    let others = |state: &State| -> Vec<_> {
        let others = state.nodes().filter(|node| node.id != server.node);
        others.map(|node| (node.id.clone(), node.status)).collect()
    };
    // After an election, or after this leader was itself unreachable or paused, nodes get a second
    // grace period to find it.
    let after_extra_grace = || Instant::now() + liveness.grace;
    let mut since = after_extra_grace();
    loop {
        server
            .wait_for(Topic::Machines, |state| {
                state.nodes().any(|it| it.id != server.node).then_some(())
            })
            .await;
        let began = Instant::now();
        tokio::time::sleep(liveness.grace / CHECKS_PER_GRACE).await;
        if server.catch_up().await.is_err() || began.elapsed() > liveness.grace / 2 {
            since = after_extra_grace();
        }
        for (node, status) in server.read(others) {
            if status == NodeStatus::Ready && liveness.has_expired(&node, since) {
                tracing::warn!("node {node} has been silent for {:?}, and is down", liveness.grace);
                // If this write fails, the next check tries again.
                let _ =
                    server.write(Command::SetNodeStatus { node, status: NodeStatus::Down }).await;
            } else if status == NodeStatus::Down && fastrand::u32(..CHECKS_PER_GRACE) == 0 {
                contact_down_node(server, &node);
            }
        }
    }
}

/// Contacts a node that is down. Every server address that it knows may have changed, and then it
/// cannot make contact itself.
fn contact_down_node(server: &Server, node: &NodeId) {
    let member = server.read(|state| state.access().member(node).cloned());
    if let Some((mesh, member)) = server.group.mesh.get().cloned().zip(member) {
        let greet = async move { mesh.exchange_rosters(&member).await };
        tokio::spawn(tokio::time::timeout(server.liveness.grace, greet));
    }
}
