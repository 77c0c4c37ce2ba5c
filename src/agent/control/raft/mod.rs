//! Replicates the cluster's state through openraft, and stores the log in redb. No other module
//! names either crate.

mod database;
mod group;
mod log_store;
mod network;
mod offline;
mod presence;
mod replica;
mod routes;
mod state_machine;
#[cfg(test)]
mod tests;
mod topics;
mod voters;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use database::StoreError;
pub use group::{Group, ReadPoint, Standing};
pub use offline::{create_empty, create_with_state, read_stored_state};
pub use replica::{Replica, Seats};
pub use topics::Topic;
pub use voters::Follower;

use crate::agent::control::state::{Command, Outcome, State};
use crate::model::Time;

/// One log entry. It carries the leader's clock, so that applying it reads none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub at: Time,
    /// In any other term the entry does nothing. So a write that is not applied by the start of
    /// the next term never will be, and can be sent again.
    pub term: u64,
    pub commands: Vec<Command>,
    /// One for each of the last commands, by which its sender finds the outcome.
    pub tags: Vec<u64>,
}

impl Batch {
    fn apply_to(self, state: &mut State, term: u64) -> Vec<(u64, Outcome)> {
        if term != self.term {
            return Vec::new();
        }
        let apply = |command| state.apply(command, self.at);
        let outcomes: Vec<_> = self.commands.into_iter().map(apply).collect();
        self.tags.into_iter().rev().zip(outcomes.into_iter().rev()).collect()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

// Addresses are in the roster, which can change without a quorum.
openraft::declare_raft_types!(Types: D = Batch, R = (), Node = openraft::EmptyNode);

type Raft = openraft::Raft<Types, state_machine::StateMachine>;

#[derive(Debug, thiserror::Error)]
pub enum RaftError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Nothing was appended: this server does not lead, or has not heard from a quorum lately.
    #[error("this server does not lead a quorum")]
    NotLeading,
    #[error("the replicated log is not available: {0}")]
    Unavailable(String),
}

fn unavailable(error: impl fmt::Display) -> RaftError {
    RaftError::Unavailable(error.to_string())
}
