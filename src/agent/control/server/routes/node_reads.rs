//! The routes that read nodes.

use axum::extract::{Path, State as RouterState};
use serde_json::{Value, json};

use super::nomad_json::{self, merge, timestamp};
use crate::agent::control::server::Server;
use crate::agent::control::server::http::{ApiError, Page, Params, Reply};
use crate::agent::control::state::{State, Topic};
use crate::api::Eligibility;
use crate::model::Node;

/// In Nomad's API a drain ends with the last allocation, and leaves the node ineligible.
fn is_draining(state: &State, node: &Node) -> bool {
    node.drain && !state.is_drained(node)
}

/// A drain ends when its last allocation does, which changes only the jobs' index. So during a
/// drain that index counts too.
fn watched(state: &State) -> (u64, Topic) {
    match state.nodes().any(|node| node.drain) {
        true => (state.nodes_index().max(state.jobs_index()), Topic::Everything),
        false => (state.nodes_index(), Topic::Machines),
    }
}

pub fn node_json(state: &State, node: &Node) -> Value {
    let (capacity, is_draining) = (&node.capacity, is_draining(state, node));
    let strategy = json!({
        "ForceDeadline": node.drain_deadline.map(timestamp),
        "Deadline": node.drain_deadline.map_or(0, |at| (at - crate::model::Time::now()).0),
        "IgnoreSystemJobs": node.drain_ignores_system_jobs,
    });
    let eligibility = Eligibility::of(!node.ineligible && !node.drain);
    let more = json!({
        "Address": capacity.networks.get("default"),
        "Version": node.attributes.get("trueup.version"),
        "SchedulingEligibility": eligibility,
        "Drain": is_draining,
        "DrainStrategy": is_draining.then_some(strategy),
        "StatusUpdatedAt": node.status_since.to_timestamp().as_second(),
        "NodeResources": {
            "Cpu": {
                "CpuShares": capacity.cpu_mhz,
                "TotalCpuCores": capacity.cores.len(),
                "ReservableCpuCores": capacity.cores,
            },
            "Memory": {"MemoryMB": capacity.memory_mb},
            "Disk": {"DiskMB": capacity.disk_mb},
            "MinDynamicPort": capacity.min_dynamic_port,
            "MaxDynamicPort": capacity.max_dynamic_port,
        },
        // The capacity already excludes the reserved resources.
        "ReservedResources": {},
        "Resources": {
            "CPU": capacity.cpu_mhz,
            "MemoryMB": capacity.memory_mb,
            "DiskMB": capacity.disk_mb,
        },
        "ModifyIndex": state.nodes_index(),
    });
    merge(node, more)
}

pub async fn list(RouterState(server): RouterState<Server>, params: Params) -> Reply {
    let fill = |state: &State, page: &mut Page<_>| {
        state.nodes().for_each(|node| page.offer("", &node.id, || node_json(state, node)));
    };
    params.blocking_list(&server, watched, fill).await
}

pub async fn one(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let find = |state: &State| {
        Ok(node_json(state, state.node(&id.into()).ok_or_else(|| ApiError::not_found("node"))?))
    };
    params.blocking_query(&server, watched, find).await
}

pub async fn allocations(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let id = id.into();
    let own = |state: &State| {
        Ok(Vec::from_iter(state.allocs_on(&id).map(|it| nomad_json::full_allocation(state, it))))
    };
    params.blocking_query(&server, Topic::Jobs, own).await
}
