//! The built-in service catalogue. It lists the services that live allocations report, in the JSON
//! of Nomad's API or of Consul's.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::http::{ApiError, Params};
use crate::agent::control::state::State;
use crate::api::{DirectoryEntry, ServiceDirectory};
use crate::model::{Allocation, Node, ServiceInstance, ServiceRegistration};

pub type ServiceEntry<'a> = (&'a Allocation, &'a ServiceInstance);

pub fn entries(state: &State) -> impl Iterator<Item = ServiceEntry<'_>> {
    state.service_names().flat_map(|name| state.instances_of(name))
}

/// The instances that may get traffic, with what DNS says of them.
pub fn directory(state: &State) -> ServiceDirectory {
    let mut directory =
        ServiceDirectory { has_consul: !emulates_consul(state), ..Default::default() };
    let of_node = |node: &Node| DirectoryEntry {
        datacenter: node.datacenter.clone(),
        address: node.capacity.networks.get("default").cloned().unwrap_or_default(),
        ..DirectoryEntry::default()
    };
    directory.nodes.extend(state.nodes().map(|it| (it.name.to_lowercase(), of_node(it))));
    let jobs = state.jobs_changed_after(0).filter_map(|key| state.entry(key));
    let jobs = jobs.filter(|entry| entry.current.job.is_preview());
    let previews = jobs.filter_map(|entry| state.allocs_of(entry).find(|it| !it.has_ended()));
    directory.previews.extend(previews.map(|it| it.namespace.to_lowercase()));
    let is_name =
        |tag: &&String| tag.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    for (alloc, service) in entries(state).filter(|(_, it)| it.is_passing()) {
        let node = state.node(&alloc.node_id).map(|it| of_node(it)).unwrap_or_default();
        directory.services.entry(service.name.to_lowercase()).or_default().push(DirectoryEntry {
            namespace: alloc.namespace.clone(),
            is_consul: service.is_consul,
            tags: service.tags.iter().filter(is_name).map(|it| it.to_lowercase()).collect(),
            address: if service.address.is_empty() {
                node.address
            } else {
                service.address.clone()
            },
            port: service.port,
            datacenter: node.datacenter,
        });
    }
    directory
}

/// The catalogue stands in for Consul when no node is connected to one.
pub fn emulates_consul(state: &State) -> bool {
    !state.nodes().any(|node| node.attributes.contains_key("consul.address"))
}

/// Each service's name, with the tags of all its instances.
pub fn tags_by_name<'a>(
    entries: impl Iterator<Item = ServiceEntry<'a>>,
) -> BTreeMap<&'a str, BTreeSet<&'a String>> {
    let mut names: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (_, service) in entries {
        names.entry(service.name.as_str()).or_default().extend(&service.tags);
    }
    names
}

/// The reply of `GET /v1/services`.
pub fn listing(state: &State, is_wanted: impl Fn(ServiceEntry) -> bool) -> Value {
    let mut namespaces: BTreeMap<&str, Vec<ServiceEntry>> = BTreeMap::new();
    for entry in entries(state).filter(|&entry| is_wanted(entry)) {
        namespaces.entry(&entry.0.namespace).or_default().push(entry);
    }
    let list = |(namespace, entries): (&str, Vec<ServiceEntry>)| {
        let names = tags_by_name(entries.into_iter()).into_iter();
        let services: Value =
            names.map(|(name, tags)| json!({"ServiceName": name, "Tags": tags})).collect();
        json!({"Namespace": namespace, "Services": services})
    };
    namespaces.into_iter().map(list).collect()
}

/// Lists a service's instances, or with the name `*` those of all. If `choose` is `COUNT|KEY`, only that many are returned, and the
/// same key gets the same instances for as long as they exist.
pub fn registrations(
    state: &State,
    params: &Params,
    name: &str,
    choose: Option<&str>,
    is_listed: impl Fn(ServiceEntry) -> bool,
) -> Result<Vec<ServiceRegistration>, ApiError> {
    let all = (name == "*").then(|| entries(state)).into_iter().flatten();
    let mut found = Vec::new();
    for it in all
        .chain(state.instances_of(name).filter(|_| name != "*"))
        .filter(|(alloc, it)| params.selects(&alloc.namespace, &it.name))
        .filter(|it| is_listed(*it))
        .map(|entry| registration(state, entry))
    {
        found.extend(params.passes_filter(&it)?.then_some(it));
    }
    found.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(choose) = choose {
        let (count, key) = choose
            .split_once('|')
            .and_then(|(count, key)| Some((count.parse().ok()?, key)))
            .ok_or_else(|| {
                ApiError::bad_request("`choose` must be a count and a key, as in 2|abc")
            })?;
        found.sort_by_cached_key(|it| Sha256::digest(format!("{key}\0{}", it.id)).to_vec());
        found.truncate(count);
    }
    Ok(found)
}

pub fn registration(state: &State, (alloc, service): ServiceEntry) -> ServiceRegistration {
    ServiceRegistration {
        id: service.id.clone(),
        service_name: service.name.clone(),
        namespace: alloc.namespace.clone(),
        node_id: alloc.node_id.clone(),
        datacenter: state.node(&alloc.node_id).map(|it| it.datacenter.clone()).unwrap_or_default(),
        job_id: alloc.job_id.clone(),
        alloc_id: alloc.id.clone(),
        tags: service.tags.clone(),
        address: service.address.clone(),
        port: service.port,
        create_index: alloc.create_index,
        modify_index: alloc.create_index,
        meta: service.meta.clone(),
        health: service.health,
    }
}

pub fn consul_node(node: &Node) -> Value {
    let address = node.capacity.networks.get("default");
    json!({
        "ID": node.id,
        "Node": node.name,
        "Address": address,
        "Datacenter": node.datacenter,
        "TaggedAddresses": {"lan": address, "wan": address},
        "Meta": node.meta,
    })
}

pub fn consul_service(service: &ServiceInstance) -> Value {
    let ServiceInstance { id, name, tags, meta, address, port, .. } = service;
    json!({"ID": id, "Service": name, "Tags": tags, "Meta": meta, "Address": address, "Port": port})
}

/// An entry of Consul's `GET /v1/health/service/:name`.
pub fn consul_health(state: &State, (alloc, service): ServiceEntry) -> Value {
    json!({
        "Node": state.node(&alloc.node_id).map(|node| consul_node(node)),
        "Service": consul_service(service),
        "Checks": [{"Status": service.health}],
    })
}
