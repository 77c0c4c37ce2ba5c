//! The resources that a node's allocations hold in total.

use std::collections::BTreeMap;

use crate::model::Allocation;

/// Each port and core has a count of holders, because a replacement shares them with the allocation
/// that it is waiting for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
    pub ports: BTreeMap<(String, u16), u32>,
    pub cores: BTreeMap<u16, u32>,
}

impl Usage {
    pub fn add(&mut self, alloc: &Allocation) {
        self.change(alloc, 1);
    }

    pub fn remove(&mut self, alloc: &Allocation) {
        self.change(alloc, -1);
    }

    pub fn holds_port(&self, address: &str, port: u16) -> bool {
        self.ports.contains_key(&(address.to_owned(), port))
    }

    fn change(&mut self, alloc: &Allocation, sign: i32) {
        let shift = |total: &mut u64, amount: u64| {
            *total =
                if sign > 0 { total.saturating_add(amount) } else { total.saturating_sub(amount) };
        };
        let resources = &alloc.allocated_resources;
        shift(&mut self.disk_mb, resources.shared.disk_mb);
        for port in &resources.shared.ports {
            count(&mut self.ports, (port.host_ip.clone(), port.value), sign);
        }
        for task in resources.tasks.values() {
            shift(&mut self.cpu_mhz, task.cpu.cpu_shares);
            shift(&mut self.memory_mb, task.memory.memory_mb);
            for &core in &task.cpu.reserved_cores {
                count(&mut self.cores, core, sign);
            }
        }
    }
}

fn count<K: Ord>(holders: &mut BTreeMap<K, u32>, key: K, sign: i32) {
    let now = holders.remove(&key).unwrap_or(0).saturating_add_signed(sign);
    if now > 0 {
        holders.insert(key, now);
    }
}
