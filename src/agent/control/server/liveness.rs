//! When the leader last had a heartbeat from each node. Heartbeats are kept only in memory; the log
//! stores only that a node is down or ready.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::NodeId;

pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);
const HEARTBEATS_PER_GRACE: u32 = 5;

pub struct Liveness {
    /// How long a node may go without a heartbeat before it is down.
    pub grace: Duration,
    last_heartbeats: Mutex<HashMap<NodeId, Instant>>,
}

impl Liveness {
    pub fn new(grace: Duration) -> Self {
        Self { grace, last_heartbeats: Mutex::default() }
    }

    pub fn interval(&self) -> Duration {
        self.grace / HEARTBEATS_PER_GRACE
    }

    pub fn record_heartbeat(&self, node: &NodeId) {
        self.last_heartbeats.lock().insert(node.clone(), Instant::now());
    }

    /// Whether the node's grace period has run out. The period starts no earlier than `since`.
    pub fn has_expired(&self, node: &NodeId, since: Instant) -> bool {
        let last = self.last_heartbeats.lock().get(node).map_or(since, |&last| last.max(since));
        last + self.grace < Instant::now()
    }
}
