//! The record that one slot has written to a `host_volume` on one node.

use serde::{Deserialize, Serialize};

use crate::model::{AllocId, Allocation, JobKey, Node, NodeId, Volume};

/// Why an allocation is stopped when its volume, of either kind, is released.
pub(super) const RELEASED: &str = "its volume was released";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeClaim {
    /// For a launch, the job that launched it.
    pub job: JobKey,
    pub group: String,
    pub slot: u32,
    pub node: NodeId,
    /// It outlasts the node.
    pub node_name: String,
    /// The one allocation that has had it, if there has been no other.
    pub(super) only_user: Option<AllocId>,
}

impl VolumeClaim {
    pub fn is_of(&self, job: &JobKey, group: &str, slot: u32) -> bool {
        self.job == *job && self.group == group && self.slot == slot
    }

    pub(super) fn is_held_by(&self, alloc: &Allocation) -> bool {
        let job = alloc.top_job_key();
        self.node == alloc.node_id && self.is_of(&job, &alloc.task_group, alloc.slot())
    }

    /// Whether a group that mounts the volume of this name in this way stays with the node.
    pub fn is_needed(request: &Volume, name: &str, node: Option<&Node>) -> bool {
        let is_shared =
            node.and_then(|it| it.host_volumes.get(name)).is_some_and(|it| it.is_shared);
        request.sticky || !(request.read_only || is_shared)
    }
}
