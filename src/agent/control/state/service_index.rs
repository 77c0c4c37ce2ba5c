//! The allocations that have an instance of each service, and when those last changed.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{AllocId, Allocation, ServiceInstance};

/// It holds only the services that have an instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ServiceIndex {
    pub allocs: BTreeMap<String, BTreeSet<AllocId>>,
    pub changed_at: BTreeMap<String, u64>,
}

impl ServiceIndex {
    pub fn index_of(&self, name: &str) -> Option<u64> {
        self.changed_at.get(name).copied()
    }

    pub fn link(&mut self, alloc: &Allocation) {
        for service in alloc.published_services() {
            self.allocs.entry(service.name.clone()).or_default().insert(alloc.id.clone());
        }
    }

    pub fn unlink(&mut self, alloc: &Allocation) {
        for ServiceInstance { name, .. } in alloc.published_services() {
            if self.allocs.get_mut(name).is_some_and(|it| it.remove(&alloc.id) && it.is_empty()) {
                self.allocs.remove(name);
            }
        }
    }
}
