//! The integration tests. They drive the `trueup` binary, and their modules mirror those of `src/`.
//!
//! A test that needs root or another program is marked `#[ignore]`, and is inside a module named
//! for each need, such as `root`, `docker` or `nomad`. `tests/run` lists those names, and skips by
//! them.
//!
//! All the tests run in one process. So take ports from a `PortRange` or by keeping port 0 bound,
//! and change nothing that is global, such as the environment or the working folder.

#![allow(clippy::unwrap_used, clippy::print_stderr, clippy::print_stdout)]

mod architecture;

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent")]
mod api;
#[cfg(feature = "agent")]
mod cli;
#[cfg(feature = "agent")]
mod dashboard;
#[cfg(feature = "agent")]
mod gitops;
#[cfg(feature = "agent")]
mod spec;
#[cfg(feature = "agent")]
mod support;

#[cfg(not(feature = "agent"))]
mod client_only;
