//! The services that this node wants Consul to have.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::model::{AllocId, ServiceHealth};

/// The key in a service's meta that holds a digest of its registration. Consul does not return a
/// registration whole, so the digest is what shows whether it is up to date.
pub const DIGEST_KEY: &str = "trueup-digest";

#[derive(Clone, PartialEq)]
pub struct ConsulEntry {
    pub registration: Value,
    /// The status and output of each script check, by check id.
    pub script_results: BTreeMap<String, (ServiceHealth, String)>,
}

/// An allocation's services, by id. An entry is `None` while its address is unknown, and Consul
/// then keeps what it has.
pub type ConsulEntries = BTreeMap<String, Option<ConsulEntry>>;

pub struct ConsulRegistry {
    /// Without Consul nothing reads or prunes the registry, so it stays empty.
    has_consul: bool,
    wanted: Mutex<BTreeMap<AllocId, ConsulEntries>>,
    changed: Notify,
}

impl ConsulRegistry {
    pub fn new(has_consul: bool) -> Self {
        Self { has_consul, wanted: Mutex::default(), changed: Notify::new() }
    }

    pub fn set(&self, alloc: &AllocId, entries: ConsulEntries) {
        let mut wanted = self.wanted.lock();
        if self.has_consul && wanted.get(alloc) != Some(&entries) {
            wanted.insert(alloc.clone(), entries);
            self.changed.notify_one();
        }
    }

    /// Forgets the allocations that have ended and have no services left.
    pub fn forget_ended(&self, is_live: impl Fn(&AllocId) -> bool) {
        self.wanted.lock().retain(|id, entries| !entries.is_empty() || is_live(id));
    }

    pub fn wanted(&self) -> BTreeMap<AllocId, ConsulEntries> {
        self.wanted.lock().clone()
    }

    pub async fn until_changed(&self) {
        self.changed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_kept_for_an_allocation_that_has_ended() {
        let (with, without) = (ConsulRegistry::new(true), ConsulRegistry::new(false));
        with.set(&AllocId::default(), ConsulEntries::new());
        without.set(&AllocId::default(), ConsulEntries::new());
        with.forget_ended(|_| false);
        assert!(with.wanted().is_empty() && without.wanted().is_empty());
    }
}
