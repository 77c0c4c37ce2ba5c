//! The control plane: Raft, and the server's API.

mod raft;
mod server;
