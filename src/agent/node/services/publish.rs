//! Publishes an allocation's services, either in its reports for the built-in catalogue or in
//! Consul.

use std::collections::BTreeMap;

use super::address::{AddressResolver, ServiceAddress};
use super::health::health;
use super::{consul_entry, ids};
use crate::agent::node::launch::Launcher;
use crate::agent::node::lifecycle::Check;
use crate::model::{Allocation, Service, ServiceHealth, ServiceInstance};

/// Updates the allocation's entries for Consul, and returns its instances for the built-in
/// catalogue. Call it whenever the observed state changes.
pub fn publish(launcher: &Launcher) -> Vec<ServiceInstance> {
    let (context, tracked) = (&launcher.context, &launcher.tracked);
    let (mut instances, mut in_consul) = (Vec::new(), BTreeMap::new());
    let Some(assigned) = tracked.assigned() else {
        context.consul_registry.set(&launcher.alloc, in_consul);
        return instances;
    };
    let Some(group) = assigned.job.group(&assigned.alloc.task_group) else { return instances };
    let task_services = group.tasks.iter().map(|task| (task.name.as_str(), &task.services));
    // An instance that an earlier agent reported stays as it is until this agent knows its address
    // and health.
    let mut inherited = std::mem::take(&mut *launcher.inherited_services.lock());
    let mut checks_before = 0;
    for (task, services) in [("", &group.services)].into_iter().chain(task_services) {
        let is_serving = match (task, tracked.observed.borrow()) {
            ("", observed) => observed.group_is_serving,
            (task, observed) => observed.serving.contains(task),
        };
        let resolver = (is_serving && !services.is_empty())
            .then(|| AddressResolver::new(launcher, &assigned, task));
        for (nth, service) in services.iter().enumerate() {
            let range = checks_before..checks_before + service.checks.len();
            checks_before = range.end;
            let Some(Some(resolver)) = &resolver else { continue };
            let checks = tracked.observed.borrow().checks.get(range).unwrap_or_default().to_vec();
            let id = ids::instance_id(&assigned.alloc, task, nth, service);
            let mut instance = instance(id.clone(), resolver, &assigned.alloc, service, &checks);
            if service.provider() == "consul" && context.external.consul.is_some() {
                let entry =
                    instance.and_then(|it| consul_entry::build(it, resolver, service, &checks));
                in_consul.insert(id, entry);
                continue;
            }
            let is_down = task.is_empty() && tracked.observed.borrow().is_restarting;
            instance
                .iter_mut()
                .filter(|_| is_down)
                .for_each(|it| it.health = ServiceHealth::Critical);
            let is_unconfirmed = instance.is_none() || checks.iter().any(|it| it.status.is_none());
            match inherited.iter().position(|it| it.id == id).filter(|_| is_unconfirmed && !is_down)
            {
                Some(at) => {
                    instances.push(inherited[at].clone());
                    launcher.inherited_services.lock().push(inherited.swap_remove(at));
                }
                None => instances.extend(instance),
            }
        }
    }
    context.consul_registry.set(&launcher.alloc, in_consul);
    instances
}

/// Returns `None` while the service's address is unknown.
fn instance(
    id: String,
    resolver: &AddressResolver,
    alloc: &Allocation,
    service: &Service,
    checks: &[Check],
) -> Option<ServiceInstance> {
    let ServiceAddress { host, port, .. } = resolver.service_address(service).ok()?;
    let is_canary = alloc.awaits_promotion();
    let Service { tags, canary_tags, meta, canary_meta, .. } = service;
    let tags = if is_canary && !canary_tags.is_empty() { canary_tags } else { tags };
    let meta = if is_canary && !canary_meta.is_empty() { canary_meta } else { meta };
    let interpolate = |text: &String| resolver.environment.interpolate(text);
    Some(ServiceInstance {
        id,
        name: interpolate(&service.name),
        is_consul: service.provider() == "consul",
        tags: tags.iter().map(interpolate).collect(),
        meta: meta.iter().map(|(key, value)| (interpolate(key), interpolate(value))).collect(),
        address: host,
        port,
        health: checks.iter().map(health).max().unwrap_or_default(),
        is_restarting: false,
    })
}
