//! The names and labels by which the agent recognises its own containers.

use std::path::PathBuf;

use crate::agent::node::driver::Run;
use crate::model::NodeId;

pub const DATA_DIR_LABEL: &str = "trueup.data_dir";
pub const NODE_LABEL: &str = "trueup.node_id";
pub const ALLOC_LABEL: &str = "trueup.alloc_id";
pub const TASK_LABEL: &str = "trueup.task";
pub const BOOT_LABEL: &str = "trueup.boot_id";
pub const IPV6_LABEL: &str = "trueup.advertise_ipv6_address";

/// Whose containers these are. A copy of the data folder has another path, and another agent at
/// the same path, in a container of its own, has another id.
#[derive(Clone, Debug)]
pub struct Owner {
    pub data_dir: PathBuf,
    pub node: NodeId,
}

/// Task names may hold anything, and container names very little.
pub fn container_name(run: &Run) -> String {
    let spell = |(index, byte): (usize, u8)| match byte {
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        b'-' | b'_' if index > 0 => char::from(byte).to_string(),
        _ => format!("{byte:02x}."),
    };
    let task: String = run.task.bytes().enumerate().map(spell).collect();
    format!("{task}-{}-{}", run.alloc, run.number)
}
