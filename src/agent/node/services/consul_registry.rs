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

#[derive(Default)]
pub struct ConsulRegistry {
    wanted: Mutex<BTreeMap<AllocId, ConsulEntries>>,
    changed: Notify,
}

impl ConsulRegistry {
    pub fn set(&self, alloc: &AllocId, entries: ConsulEntries) {
        let mut wanted = self.wanted.lock();
        if wanted.get(alloc) != Some(&entries) {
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
