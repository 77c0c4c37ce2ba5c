//! An allocation's services: into its reports for the built-in catalogue, or into Consul.

mod consul;
mod site;

use std::collections::BTreeMap;

pub use consul::{Registry, keep_consul_in_step};
pub use site::{Site, Target};

use super::launch::Launcher;
use crate::agent::node::lifecycle::{Check, CheckStatus};
use crate::model::{Allocation, Service, ServiceHealth, ServiceInstance, short_id};

/// To be called whenever the allocation's view changes. Returns its part of the built-in catalogue.
pub fn publish(launcher: &Launcher) -> Vec<ServiceInstance> {
    let (context, tracked) = (&launcher.context, &launcher.tracked);
    let (mut instances, mut in_consul) = (Vec::new(), BTreeMap::new());
    let Some(assigned) = tracked.assigned() else {
        context.registry.set(&launcher.alloc, in_consul);
        return instances;
    };
    let Some(group) = assigned.job.group(&assigned.alloc.task_group) else { return instances };
    let of_tasks = group.tasks.iter().map(|task| (task.name.as_str(), &task.services));
    // What an earlier agent reported stands until this one has seen for itself.
    let mut inherited = std::mem::take(&mut *launcher.inherited_services.lock());
    let mut checks_before = 0;
    for (task, services) in [("", &group.services)].into_iter().chain(of_tasks) {
        let is_serving = match (task, tracked.view.borrow()) {
            ("", view) => view.group_is_serving,
            (task, view) => view.serving.contains(task),
        };
        let site =
            (is_serving && !services.is_empty()).then(|| Site::of(launcher, &assigned, task));
        for (nth, service) in services.iter().enumerate() {
            let range = checks_before..checks_before + service.checks.len();
            checks_before = range.end;
            let Some(Some(site)) = &site else { continue };
            let checks = tracked.view.borrow().checks.get(range).unwrap_or_default().to_vec();
            let id = format!("{}{}", id_prefix(&assigned.alloc), id_within(task, nth, service));
            let instance = instance(id.clone(), site, &assigned.alloc, service, &checks);
            if service.provider() == "consul" && context.peers.consul.is_some() {
                let entry = instance.and_then(|it| consul::Entry::new(it, site, service, &checks));
                in_consul.insert(id, entry);
                continue;
            }
            let is_unsure = instance.is_none() || checks.iter().any(|it| it.status.is_none());
            match inherited.iter().position(|it| it.id == id).filter(|_| is_unsure) {
                Some(at) => {
                    instances.push(inherited[at].clone());
                    launcher.inherited_services.lock().push(inherited.swap_remove(at));
                }
                None => instances.extend(instance),
            }
        }
    }
    context.registry.set(&launcher.alloc, in_consul);
    instances
}

/// An id says whose it is, so that nothing else in Consul is touched.
fn node_prefix(node: &str) -> String {
    format!("_trueup-{}-", short_id(node))
}

fn id_prefix(alloc: &Allocation) -> String {
    format!("{}{}-", node_prefix(&alloc.node_id), alloc.id)
}

fn id_within(task: &str, nth: usize, service: &Service) -> String {
    let id = format!("{}-{nth}-{}", if task.is_empty() { "group" } else { task }, service.name);
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

/// `None` while its address is unknown.
fn instance(
    id: String,
    site: &Site,
    alloc: &Allocation,
    service: &Service,
    checks: &[Check],
) -> Option<ServiceInstance> {
    let Target { host, port, .. } = site.of_service(service).ok()?;
    let is_canary = alloc.deployment_status.canary;
    let Service { tags, canary_tags, meta, canary_meta, .. } = service;
    let tags = if is_canary && !canary_tags.is_empty() { canary_tags } else { tags };
    let meta = if is_canary && !canary_meta.is_empty() { canary_meta } else { meta };
    let replace = |text: &String| site.environment.replace(text);
    Some(ServiceInstance {
        id,
        name: replace(&service.name),
        is_consul: service.provider() == "consul",
        tags: tags.iter().map(replace).collect(),
        meta: meta.iter().map(|(key, value)| (replace(key), replace(value))).collect(),
        address: host,
        port,
        health: checks.iter().map(health).max().unwrap_or_default(),
    })
}

fn health(check: &Check) -> ServiceHealth {
    match (check.status, check.spec.initial_status.as_str()) {
        (Some(CheckStatus::Passing), _) | (None, "passing") => ServiceHealth::Passing,
        (Some(CheckStatus::Warning), _) | (None, "warning") => ServiceHealth::Warning,
        (Some(CheckStatus::Failing) | None, _) => ServiceHealth::Critical,
    }
}
