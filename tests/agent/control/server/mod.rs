//! The server's HTTP API, and the clients that use it.

mod http_api;
mod limits;
mod nomad;
mod plan_token;
mod security;
mod tokens;
mod variables;
mod workers;
