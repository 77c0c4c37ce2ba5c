//! The `docker` and `podman` drivers, which run containers through an engine's HTTP API.
//!
//! A container's name is derived from its run. If the reply to a request is lost, the result can be
//! looked up afterwards, so nothing is started twice. Only containers with our labels are ever
//! removed.

mod auth;
mod create;
mod driver;
mod endpoint;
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
mod replies;
mod settings;

pub use engine::Engine;
pub use labels::ContainerOwner;
pub use network::{NetworkSpec, TrialNetwork};
pub use settings::{EngineKind, EngineSettings};
