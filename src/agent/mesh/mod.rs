//! The connections between members: certificates, mutual TLS, and who is at the other end.
//!
//! A certificate alone admits nobody. Both ends also compare the key in it with the one that the
//! cluster has on record, so a removed server gains nothing from knowing the authority's key.

mod admission;
mod certificates;
mod connection;
mod dial;
mod handle;
mod invitation;
mod listen;
mod membership;
mod secrets;
mod tls;

pub use admission::ask_to_join;
pub use certificates::{Key, verify_proof};
pub use connection::CallError;
pub use handle::{Mesh, MeshSlot};
pub use invitation::Invitation;
pub use listen::{Caller, Routers, level_in};
pub use membership::Membership;
pub use secrets::{digest, new_secret};
