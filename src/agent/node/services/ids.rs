//! The ids of service instances. An id names its node and its allocation, so that a node never
//! touches an entry in Consul that is not its own.

use crate::model::{Allocation, Service, short_id};

pub fn node_prefix(node: &str) -> String {
    format!("_trueup-{}-", short_id(node))
}

/// `task` is empty for a service of the group, and `nth` is the service's position in its list.
pub fn instance_id(alloc: &Allocation, task: &str, nth: usize, service: &Service) -> String {
    let name = format!("{}-{nth}-{}", if task.is_empty() { "group" } else { task }, service.name);
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    format!("{}{}-{name}", node_prefix(&alloc.node_id), alloc.id)
}
