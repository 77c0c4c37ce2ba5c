//! The message in which any server sends a write to the leader.

use serde::{Deserialize, Serialize};

use crate::agent::control::state::Command;

#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// Identifies the write, so that the leader drops duplicates and the sender finds the result.
    pub tag: u64,
    /// The only term in which the write may take effect.
    pub term: u64,
    pub command: Command,
}
