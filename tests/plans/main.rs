//! Plans as a reviewer and a pipeline meet them.

#![allow(clippy::unwrap_used)]

#[path = "../support/gitea.rs"]
mod forge_server;
#[path = "../support/mod.rs"]
mod support;

mod actions;
mod gitea;
mod hosts;
mod jobs;
mod markers;
mod outcomes;
mod renderings;
mod saved;
mod secrets;
mod stand_in;
mod streams;
