//! A node's state and load, as `trueup node` and the dashboard show them.

use crate::api::client::{Client, ClientResult};
use crate::api::{Eligibility, ListedStatus, MemberStatus, NodeSummary};
use crate::model::Allocation;

/// What a node has, and how much of that is allocated.
pub struct NodeLoad {
    /// Those that have not ended, by name.
    pub allocations: Vec<Allocation>,
    /// The healthy ones.
    pub drivers: Vec<String>,
    pub cpu_mhz: u64,
    pub total_cpu_mhz: Option<u64>,
    pub memory_mb: u64,
    pub total_memory_mb: Option<u64>,
}

impl NodeLoad {
    pub async fn read(client: &Client, node: &NodeSummary) -> ClientResult<Self> {
        let (full, mut allocations) =
            tokio::try_join!(client.node_json(&node.id), client.allocations_on(&node.id))?;
        allocations.retain(|alloc| !alloc.has_ended());
        allocations.sort_by(|a, b| a.name.cmp(&b.name));
        let tasks =
            || allocations.iter().flat_map(|alloc| alloc.allocated_resources.tasks.values());
        let (capacity, drivers) =
            (&full["NodeResources"], full["Drivers"].as_object().into_iter().flatten());
        Ok(Self {
            drivers: drivers
                .filter(|(_, it)| it["Healthy"] == true)
                .map(|(name, _)| name.clone())
                .collect(),
            cpu_mhz: tasks().map(|task| task.cpu.cpu_shares).sum(),
            total_cpu_mhz: capacity["Cpu"]["CpuShares"].as_u64(),
            memory_mb: tasks().map(|task| task.memory.memory_mb).sum(),
            total_memory_mb: capacity["Memory"]["MemoryMB"].as_u64(),
            allocations,
        })
    }
}

pub fn state(node: &NodeSummary) -> String {
    match (node.drain, node.scheduling_eligibility) {
        (true, _) => format!("{}, draining", node.status),
        (false, Eligibility::Ineligible) => format!("{}, disabled", node.status),
        _ => node.status.to_string(),
    }
}

/// The nodes that do not answer. There are none if the token may not see nodes.
pub async fn down(client: &Client) -> ClientResult<Vec<NodeSummary>> {
    let mut nodes = client.visible_nodes().await?;
    nodes.retain(|node| matches!(node.status, ListedStatus::Down | ListedStatus::Disconnected));
    Ok(nodes)
}

impl MemberStatus {
    pub fn state_in_words(&self) -> &'static str {
        match self.alive {
            _ if self.leaving => "leaving",
            _ if self.problem.is_some() => "not ready",
            Some(true) => "alive",
            Some(false) => "unreachable",
            None => "unknown",
        }
    }
}
