//! The catalogue of services.

use axum::Router;

use crate::server::Server;

pub fn routes() -> Router<Server> {
    Router::new()
}
