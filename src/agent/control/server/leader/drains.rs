//! Ends a node's drain once its last allocation has gone.

use std::sync::Arc;
use std::time::Duration;

use crate::agent::control::server::Server;
use crate::agent::control::state::{Command, State, Topic};
use crate::model::Node;

const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Runs for as long as this server leads. A node stays ineligible after its drain has ended.
pub async fn end_finished_drains(server: &Server) {
    let is_draining = |node: &&Arc<Node>| node.drain && !node.drains_until_restarted();
    let any_drains = |state: &State| state.nodes().any(|node| is_draining(&node));
    let finished = |state: &State| {
        let empty = state.nodes().filter(is_draining).find(|node| state.is_drained(node));
        empty.map(|node| node.id.clone())
    };
    loop {
        server.wait_for(Topic::Machines, |state| any_drains(state).then_some(())).await;
        let node = tokio::select! {
            node = server.wait_for(Topic::Everything, finished) => node,
            () = server.wait_for(Topic::Machines, |state| (!any_drains(state)).then_some(())) => continue,
        };
        if server.write(Command::SetNodeDrain { node, drain: None }).await.is_err() {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
