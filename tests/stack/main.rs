//! What real job files use: templates, variables, secrets, artifacts, services, Consul and Vault.

#![allow(clippy::unwrap_used)]

#[path = "../support/nomad.rs"]
mod real_nomad;
#[path = "../support/mod.rs"]
mod support;

mod artifacts;
mod consul;
mod docker;
mod example;
mod jobs;
mod peers;
mod refusals;
mod rendering;
mod services;
mod sops;
mod templates;
mod variables;
mod vault;
