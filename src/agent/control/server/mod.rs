//! The server: Nomad's HTTP API over the replicated state, and the leader's work.
//!
//! `handle` defines `Server`, and `quorum` gives it linearizable reads and writes. On top of those,
//! `routes` answers clients, `member_routes` answers other machines, and `leader` writes the log.

pub mod catalogue;
mod error;
mod handle;
mod host_access;
mod http;
mod identities;
#[cfg(test)]
mod in_memory;
mod keyring;
mod leader;
mod liveness;
mod lookups;
mod member_routes;
mod members;
mod middleware;
mod node_calls;
mod proposal;
mod quorum;
mod reports;
mod roles;
mod routes;
mod snapshot;
mod start;
mod versions;
pub mod views;
mod volume_status;

pub use error::WriteError;
pub use handle::Server;
pub use http::{ApiError, MAX_BODY_BYTES};
#[cfg(test)]
pub use in_memory::InMemoryServer;
pub use keyring::Keyring;
pub use snapshot::Snapshot;
pub use start::Settings;
pub use versions::add_own_version;
