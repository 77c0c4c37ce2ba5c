//! Lets an agent start again after files of its node have been lost or damaged.

use super::error::AgentError;
use super::node::{self, Damage};
use super::start_rules::Refusal;
use crate::host::DataDir;

pub struct RepairSummary {
    pub has_restored_id: bool,
    /// One file for each allocation that was given up.
    pub damaged: Vec<Damage>,
}

pub fn repair(data_dir: &DataDir) -> Result<RepairSummary, AgentError> {
    let _lock = data_dir.lock()?;
    let findings = data_dir.inspect()?;
    let id = match findings.decide() {
        Err(Refusal::NodeId { expected }) => Some(expected),
        // The node's id is known only once the other files are in order.
        Err(refusal) => return Err(AgentError::Invalid(refusal.explain(data_dir))),
        // The machine has never registered, so any id will do.
        Ok(_) if findings.node_id.is_none() => Some(uuid::Uuid::new_v4().to_string().into()),
        Ok(_) => None,
    };
    id.iter().try_for_each(|id| node::restore_id(data_dir.path(), id))?;
    Ok(RepairSummary { has_restored_id: id.is_some(), damaged: node::repair(data_dir.path())? })
}
