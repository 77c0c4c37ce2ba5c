//! The cluster's machines: drains, members and Raft peers.

use axum::Router;

use crate::server::Server;

pub fn routes() -> Router<Server> {
    Router::new()
}
