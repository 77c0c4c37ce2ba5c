//! Checks whether a group fits on a node, and chooses its ports and cores there.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::eligibility::{address_of, ports};
use super::infeasible::{Infeasible, Resource};
use crate::agent::control::state::Usage;
use crate::model::{
    AllocatedCpu, AllocatedMemory, AllocatedPort, AllocatedResources, AllocatedShared,
    AllocatedTask, Node, Task, TaskGroup,
};

/// The resources that a group's tasks need on one node, in total.
pub struct ResourceRequest {
    pub cpu_mhz: u64,
    pub cores: u64,
    pub memory_mb: u64,
}

impl ResourceRequest {
    pub fn of(group: &TaskGroup, node: &Node) -> Self {
        let sum = |of: &dyn Fn(&Task) -> u64| group.tasks.iter().map(of).sum();
        Self {
            cpu_mhz: sum(&|task| cpu_mhz(task, node)),
            cores: sum(&|task| task.cores().into()),
            memory_mb: sum(&|task| task.memory_mb().into()),
        }
    }
}

/// A task that reserves cores uses those cores' share of the node's MHz.
fn cpu_mhz(task: &Task, node: &Node) -> u64 {
    match task.cores() {
        0 => task.cpu().into(),
        cores => {
            u64::from(cores) * (node.capacity.cpu_mhz / node.capacity.cores.len().max(1) as u64)
        }
    }
}

/// Allocates the group's resources on the node. `now` is what is in use there, and `at_start` is
/// what will still be in use when this allocation starts.
pub fn fit(
    node: &Node,
    group: &TaskGroup,
    now: &Usage,
    at_start: &Usage,
    rng: &mut Rng,
) -> Result<AllocatedResources, Infeasible> {
    let (wanted, capacity) = (ResourceRequest::of(group, node), &node.capacity);
    let disk_mb = group.disk_mb().into();
    let mut cores =
        capacity.cores.iter().copied().filter(|core| !at_start.cores.contains_key(core));
    for (resource, needs, free) in [
        (Resource::Cores, wanted.cores, cores.clone().count() as u64),
        (Resource::Memory, wanted.memory_mb, capacity.memory_mb.saturating_sub(at_start.memory_mb)),
        (Resource::Cpu, wanted.cpu_mhz, capacity.cpu_mhz.saturating_sub(at_start.cpu_mhz)),
        (Resource::Disk, disk_mb, capacity.disk_mb.saturating_sub(at_start.disk_mb)),
    ] {
        if needs > free {
            return Err(Infeasible::Exhausted { resource, needs, free });
        }
    }
    let allocate = |task: &Task| {
        let cpu = AllocatedCpu {
            cpu_shares: cpu_mhz(task, node),
            reserved_cores: cores.by_ref().take(task.cores() as usize).collect(),
        };
        let memory = AllocatedMemory {
            memory_mb: task.memory_mb().into(),
            memory_max_mb: task.memory_max_mb().unwrap_or(0).into(),
        };
        (task.name.clone(), AllocatedTask { cpu, memory })
    };
    Ok(AllocatedResources {
        tasks: group.tasks.iter().map(allocate).collect(),
        shared: AllocatedShared { disk_mb, ports: assign_ports(node, group, now, at_start, rng)? },
    })
}

fn assign_ports(
    node: &Node,
    group: &TaskGroup,
    now: &Usage,
    at_start: &Usage,
    rng: &mut Rng,
) -> Result<Vec<AllocatedPort>, Infeasible> {
    let capacity = &node.capacity;
    let mut assigned: Vec<AllocatedPort> = Vec::new();
    let (mut dynamic_so_far, mut own) = (0, BTreeSet::new());
    // Each address's range is searched once for the ports that are free now, and once for those
    // that will be, however many ports the group has.
    let mut searches = BTreeMap::new();
    let mut new_search = || {
        let (min, max) = (capacity.min_dynamic_port, capacity.max_dynamic_port);
        let start = rng.u16(min..=max.max(min));
        let range = move |usage| (start..=max).chain(min..start).map(move |it| (usage, it));
        [now, at_start].into_iter().flat_map(range)
    };
    for port in ports(group) {
        let address = address_of(port.host_network(), node).cloned().unwrap_or_default();
        let is_foreign =
            |number| capacity.foreign_ports.contains(&number) && !now.holds_port(&address, number);
        let value = match port.static_port() {
            Some(number) if port.ignore_collision => number,
            Some(number) if at_start.holds_port(&address, number) => {
                return Err(Infeasible::Filtered(format!(
                    "port {number} (another allocation has it)"
                )));
            }
            Some(number) if is_foreign(number) => {
                return Err(Infeasible::Filtered(format!(
                    "port {number} (another program listens on it)"
                )));
            }
            Some(number) => number,
            None => {
                let search = searches.entry(address.clone()).or_insert_with(&mut new_search);
                let free = search.find(|&(usage, number): &(&Usage, u16)| {
                    !usage.holds_port(&address, number)
                        && !is_foreign(number)
                        && !own.contains(&(address.clone(), number))
                });
                let exhausted = || Infeasible::Exhausted {
                    resource: Resource::DynamicPorts,
                    needs: ports(group).filter(|port| port.static_port().is_none()).count() as u64,
                    free: dynamic_so_far,
                };
                let (_, number) = free.ok_or_else(exhausted)?;
                dynamic_so_far += 1;
                number
            }
        };
        own.insert((address.clone(), value));
        let to = i32::try_from(port.to).unwrap_or(0);
        assigned.push(AllocatedPort { label: port.label.clone(), value, to, host_ip: address });
    }
    Ok(assigned)
}
