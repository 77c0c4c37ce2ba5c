//! `docker` and `podman`: containers, through an engine's HTTP API.
//!
//! A container's name follows from its run, so a request whose answer was lost can be checked
//! afterwards, and nothing is started twice. Only containers with our labels are ever removed.

mod auth;
mod create;
mod driver;
mod engine;
mod error;
mod exec;
mod follow;
mod image;
mod image_gc;
mod image_store;
mod labels;
mod logs;
mod mac_address;
mod mounts;
mod network;
mod podman;
mod pull;
mod settings;

pub use engine::Engine;
pub use labels::Owner;
pub use network::NetworkSpec;
pub use settings::{EngineKind, EngineSettings};
