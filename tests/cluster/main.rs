//! Several agents as separate processes: on loopback addresses, and for partitions in network
//! namespaces of the tests' own.

#![allow(clippy::unwrap_used, clippy::print_stderr)]

#[path = "../support/nomad.rs"]
mod real_nomad;
#[path = "../support/mod.rs"]
mod support;

mod faults;
mod history;
mod https;
mod machines;
mod members;
mod network;
mod nodes;
mod nomad;
mod recovery;
mod security;
mod stored;
