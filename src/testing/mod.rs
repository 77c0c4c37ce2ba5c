//! The harness that the integration tests and the benchmarks share.
//!
//! It drives the `trueup` binary and its peers from outside, as a user would. Only `placement`,
//! `idle_workers` and `model` import the rest of the crate. It is compiled only with the feature `testing`.
//! The parts that start peers or several agents need Linux.

// A harness fails by panicking and reports by printing. Its constructors take folders and ports, so
// they are not defaults.
#![allow(clippy::unwrap_used, clippy::print_stderr, clippy::print_stdout)]
#![allow(clippy::new_without_default)]

#[cfg(target_os = "linux")]
mod cluster;
pub mod figures;
#[cfg(test)]
pub(crate) mod fuzz;
mod http;
#[cfg(feature = "agent")]
pub mod idle_workers;
mod images;
pub mod jobs;
mod lease;
#[cfg(target_os = "linux")]
mod machine;
#[cfg(all(test, feature = "agent"))]
mod model;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod nomad;
#[cfg(feature = "agent")]
pub mod placement;
mod ports;
mod process;
pub mod register;
mod sandbox;
#[cfg(all(test, feature = "agent"))]
pub(crate) mod seeds;
mod wait;

#[cfg(target_os = "linux")]
pub use cluster::{Cluster, GRACE_SECONDS, ONE_ON_EACH, preferring};
pub use http::{exchange, http_get};
pub use images::{LocalImage, docker, engine_has, image_layer, remove_image};
#[cfg(target_os = "linux")]
pub use machine::Machine;
#[cfg(target_os = "linux")]
pub use network::{NetworkNamespace, PrivateNetwork};
#[cfg(target_os = "linux")]
pub use nomad::{Nomad, NomadKind, NomadOptions, nomad_command};
pub use ports::PortRange;
pub use process::{
    Background, CommandOutput, binary, is_alive, output_of, processes_naming, signal,
};
pub use sandbox::{Sandbox, agent_settings};
pub use wait::{WAIT_TIMEOUT, until, until_true};
