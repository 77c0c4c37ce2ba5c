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

/// Identifies the agent that owns a container. Both parts are needed: a copy of the data folder has
/// the same node id, and an agent inside a container may have the same path.
#[derive(Clone, Debug)]
pub struct ContainerOwner {
    pub data_dir: PathBuf,
    pub node: NodeId,
}

/// A task's name may contain any character and a container's name only a few, so the others are
/// written in hex.
pub fn container_name(run: &Run) -> String {
    let escape = |(index, byte): (usize, u8)| match byte {
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        b'-' | b'_' if index > 0 => char::from(byte).to_string(),
        _ => format!("{byte:02x}."),
    };
    let task: String = run.task.bytes().enumerate().map(escape).collect();
    format!("{task}-{}-{}", run.alloc, run.number)
}
