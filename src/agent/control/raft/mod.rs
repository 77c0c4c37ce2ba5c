//! Replicates the cluster's state through openraft, and stores the log in redb. No other module
//! names either crate.

mod batch;
mod check_quorum;
mod commit_mark;
mod database;
mod error;
mod failover;
mod format;
mod group;
mod leader;
mod log_store;
mod lost_log;
mod messages;
mod network;
mod offline;
mod overlay;
mod replica;
mod routes;
mod run;
mod state_machine;
#[cfg(test)]
mod tests;
mod topics;
mod type_config;
mod write_queue;

pub use batch::Batch;
pub use commit_mark::{Condition, Loss, mark_file};
pub use database::StoreError;
pub use error::RaftError;
pub use group::{RaftGroup, RaftStatus, ReadIndex};
pub use leader::FollowerProgress;
pub use offline::{StoredLog, create_empty, create_with_state, has_quorum_elsewhere, mark_as_lost};
pub use replica::RaftMembers;
