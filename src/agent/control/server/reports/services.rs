//! Keeps of an allocation's reported services only what its job declares. A proxy routes by a
//! service's name and tags, so a node that could choose them could take any traffic.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::declared_text::{DeclaredText, KnownVariables};
use crate::model::{Allocation, Job, Service, ServiceInstance, TaskGroup, limits};

/// An id holds the names of the task and the service.
const ID_BYTES: usize = 2 << 10;

struct DeclaredService {
    name: DeclaredText,
    is_consul: bool,
    /// Without it, the service is at an IP address that only the node knows.
    address: Option<DeclaredText>,
    tags: Vec<DeclaredText>,
    meta: Vec<[DeclaredText; 2]>,
}

impl DeclaredService {
    fn new(service: &Service, known: &KnownVariables) -> Self {
        let tags = service.tags.iter().chain(&service.canary_tags);
        let meta = service.meta.iter().chain(&service.canary_meta);
        Self {
            name: known.resolve(&service.name),
            is_consul: service.provider() == "consul",
            address: (!service.address.is_empty()).then(|| known.resolve(&service.address)),
            tags: tags.map(|tag| known.resolve(tag)).collect(),
            meta: meta.map(|(key, value)| [known.resolve(key), known.resolve(value)]).collect(),
        }
    }

    fn allows(&self, it: &ServiceInstance) -> bool {
        let has_address = match &self.address {
            Some(address) => address.allows(&it.address),
            None => it.address.is_empty() || it.address.parse::<IpAddr>().is_ok(),
        };
        has_address && self.is_consul == it.is_consul && self.name.allows(&it.name)
    }
}

fn size(it: &ServiceInstance) -> usize {
    let meta = it.meta.iter().flat_map(<[&String; 2]>::from);
    it.tags.iter().chain(meta).chain([&it.name, &it.address]).map(|text| text.len() + 1).sum()
}

pub fn admit(
    job: &Job,
    group: &TaskGroup,
    alloc: &Allocation,
    mut reported: Vec<ServiceInstance>,
) -> Vec<ServiceInstance> {
    if reported == alloc.services {
        return reported;
    }
    let of_tasks = group.tasks.iter().map(|task| (Some(task), &task.services));
    let mut declared = Vec::new();
    for (task, services) in of_tasks.chain([(None, &group.services)]) {
        if !services.is_empty() {
            let known = KnownVariables::of(job, group, task, alloc);
            declared.extend(services.iter().map(|it| DeclaredService::new(it, &known)));
        }
    }
    reported.truncate(declared.len().max(alloc.services.len()));
    let mut ids = BTreeSet::new();
    reported.retain_mut(|it| {
        // After an update in place, the node reports the old version's services for a moment more.
        let published = alloc.services.iter().find(|old| old.id == it.id);
        let is_published = published.is_some_and(|old| {
            *old == ServiceInstance {
                health: old.health,
                is_restarting: old.is_restarting,
                port: old.port,
                ..it.clone()
            }
        });
        ids.insert(it.id.clone()) && (is_published || keep_declared(it, alloc, &declared))
    });
    reported
}

/// Drops the tags and meta that are not declared. Returns whether the service itself is.
fn keep_declared(it: &mut ServiceInstance, alloc: &Allocation, all: &[DeclaredService]) -> bool {
    // The node's own values may make a service larger than it was when its job was measured.
    let is_bounded = it.id.len() <= ID_BYTES && limits::SERVICE_BYTES.check(size(it) / 2).is_ok();
    let declared = Vec::from_iter(all.iter().filter(|declared| is_bounded && declared.allows(it)));
    let mut tags = InOrder::new(declared.iter().flat_map(|it| &it.tags));
    it.tags.truncate(tags.items.len());
    it.tags.retain(|tag| tags.any(|declared| declared.allows(tag)));
    let mut meta = InOrder::new(declared.iter().flat_map(|it| &it.meta));
    it.meta = std::mem::take(&mut it.meta).into_iter().take(meta.items.len()).collect();
    it.meta.retain(|key, value| meta.any(|[k, v]| k.allows(key) && v.allows(value)));
    // Listings and the event stream tell instances apart by their ids alone.
    let has_own_id =
        it.id.split_once(&*alloc.id).is_some_and(|(before, _)| before.len() < alloc.id.len());
    has_own_id && !declared.is_empty()
}

/// A list in which each search starts after the last hit. A node reports tags in the order in which
/// they are declared, so each takes one step.
struct InOrder<'a, T> {
    items: Vec<&'a T>,
    next: usize,
}

impl<'a, T> InOrder<'a, T> {
    fn new(items: impl Iterator<Item = &'a T>) -> Self {
        Self { items: items.collect(), next: 0 }
    }

    fn any(&mut self, test: impl Fn(&T) -> bool) -> bool {
        let hit =
            (self.next..self.items.len()).chain(0..self.next).find(|&at| test(self.items[at]));
        hit.inspect(|at| self.next = at + 1).is_some()
    }
}
