//! The node's link to the servers. It uses the server in this process if that one can serve, and
//! otherwise another.

mod assignment;
mod assignment_sync;
mod client;
mod heartbeat;
pub mod sticky_data;
mod upstream;

pub use client::Link;
