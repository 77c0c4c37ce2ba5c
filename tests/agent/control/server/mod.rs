//! The server's HTTP API, and the clients that use it.

mod http_api;
mod nomad;
mod security;
mod traefik;
mod variables;
