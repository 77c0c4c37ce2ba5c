//! Replicates the cluster's state through openraft, and stores the log in redb. No other module
//! names either crate.

mod batch;
mod database;
mod error;
mod failover;
mod format;
mod group;
mod leader;
mod log_store;
mod messages;
mod network;
mod offline;
mod replica;
mod routes;
mod run;
mod state_machine;
#[cfg(test)]
mod tests;
mod topics;
mod type_config;

pub use batch::Batch;
pub use database::StoreError;
pub use error::RaftError;
pub use group::{RaftGroup, RaftStatus, ReadIndex};
pub use leader::FollowerProgress;
pub use offline::{create_empty, create_with_state, read_stored_state};
pub use replica::RaftMembers;
pub use topics::Topic;
