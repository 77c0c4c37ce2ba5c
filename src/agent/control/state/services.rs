//! Finds a service's instances by its name, and notes when they change.

use super::service_index::ServiceIndex;
use super::{State, Topic};
use crate::model::{Allocation, NodeId, ServiceInstance};

impl State {
    pub fn service_names(&self) -> impl Iterator<Item = &String> {
        self.derived.services.allocs.keys()
    }

    /// The instances in every namespace, in the order of their allocations' ids.
    pub fn instances_of<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a Allocation, &'a ServiceInstance)> {
        let ids = self.derived.services.allocs.get(name).into_iter().flatten();
        ids.filter_map(|id| self.alloc(id)).flat_map(move |alloc| {
            let named = alloc.published_services().iter().filter(move |it| it.name == name);
            named.map(move |it| (&**alloc, it))
        })
    }

    /// Call this once the change has been stored.
    pub(super) fn note_changed_services(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.services_index = self.index;
            let ServiceIndex { allocs, changed_at } = &mut self.derived.services;
            match allocs.contains_key(&name) {
                true => changed_at.insert(name.clone(), self.index),
                false => changed_at.remove(&name),
            };
            self.note_change(Topic::Service(name));
        }
    }

    /// An instance is listed with its node's datacenter. Its index stays, because no stored one moves.
    pub(super) fn wake_readers_of_services_on(&mut self, node: &NodeId) {
        let services = self.allocs_on(node).flat_map(|it| it.published_services());
        let topics = Vec::from_iter(services.map(|it| Topic::Service(it.name.clone())));
        self.derived.changed_topics.extend(topics);
    }
}
