//! `trueup` makes a cluster match a git repository of Nomad job files.
//!
//! The supported interface is the command line; `docs/architecture.md` maps the modules.

mod agent;
mod cli;
mod client;
mod cluster;
mod diff;
mod driver;
mod forge;
mod jobspec;
mod lifecycle;
mod mesh;
mod model;
mod node;
mod plan;
mod raft;
mod reconcile;
mod scheduler;
mod server;
#[cfg(test)]
mod simulation;
mod sops;
mod source;
mod supervise;
mod template;
mod wire;

/// Runs the command that this process's arguments name. Call it before starting any thread.
pub fn run() -> std::process::ExitCode {
    supervise::run_if_asked().or_else(source::fetch_if_asked).unwrap_or_else(cli::run)
}
