//! Tasks and drivers, through the `trueup` binary, against the real kernel and engines.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/nomad.rs"]
mod nomad_agent;

mod agent;
mod http;
mod images;
mod jobs;
mod proxy;

mod checks;
mod commands;
mod containers;
mod disk;
mod engine_faults;
mod engine_restart;
mod garbage;
mod groups;
mod isolation;
mod logs;
mod networks;
mod podman;
mod processes;
mod pulls;
mod survival;
mod usage;
