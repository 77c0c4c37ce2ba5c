//! One word for what an allocation is doing, and the reason for it.

use super::text::timestamp;
use crate::model::{Allocation, ClientStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AllocationState {
    Pending,
    Running,
    Canary,
    Unhealthy,
    Stopping,
    Stopped,
    Complete,
    Failed,
    Lost,
}

impl AllocationState {
    pub fn of(alloc: &Allocation) -> Self {
        match (alloc.client_status, alloc.is_wanted(), alloc.deployment_status.healthy) {
            (ClientStatus::Failed, ..) => Self::Failed,
            (ClientStatus::Lost | ClientStatus::Unknown, ..) => Self::Lost,
            (ClientStatus::Complete, true, _) => Self::Complete,
            (ClientStatus::Complete, false, _) => Self::Stopped,
            (_, false, _) => Self::Stopping,
            (_, _, Some(false)) => Self::Unhealthy,
            (ClientStatus::Pending, ..) => Self::Pending,
            (ClientStatus::Running, ..) if alloc.deployment_status.canary => Self::Canary,
            (ClientStatus::Running, ..) => Self::Running,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Canary => "canary",
            Self::Unhealthy => "unhealthy",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Lost => "lost",
        }
    }
}

/// Why the allocation is in its state. It is empty if there is nothing to explain.
pub fn allocation_reason(alloc: &Allocation) -> String {
    match AllocationState::of(alloc) {
        AllocationState::Stopped => alloc.desired_description.clone(),
        AllocationState::Running | AllocationState::Canary
            if alloc.deployment_status.healthy.is_some() || alloc.deployment_id.is_empty() =>
        {
            let crashes = alloc
                .task_states
                .iter()
                .filter_map(|(name, task)| Some((name, task.crashes().pop()?.cause)));
            let last = crashes.max_by_key(|(_, cause)| cause.time);
            last.map(|(name, cause)| {
                format!(
                    "last crash at {}: task {name}: {}",
                    timestamp(cause.time),
                    cause.display_message
                )
            })
            .unwrap_or_default()
        }
        AllocationState::Lost if alloc.client_status == ClientStatus::Unknown => {
            format!("its node {} does not answer, and it may still run there", alloc.node_name)
        }
        AllocationState::Lost => format!("its node {} was lost", alloc.node_name),
        AllocationState::Complete => String::new(),
        _ => alloc.failure_reason(),
    }
}
