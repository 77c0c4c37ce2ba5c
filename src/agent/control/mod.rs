//! The control plane: the replicated state, the scheduler that decides how it changes, the Raft
//! group that replicates it, and the HTTP server in front of them.

pub mod raft;
pub mod scheduler;
pub mod server;
pub mod state;
