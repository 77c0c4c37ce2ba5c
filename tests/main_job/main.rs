//! The main job, the command line's contract, and the shape of the project.
#![allow(clippy::unwrap_used)]

#[path = "../support/jobs.rs"]
mod jobs;
#[path = "../support/mod.rs"]
mod support;

mod agent;
mod docker;
mod imports;
mod never_hangs;
mod readme;
mod target;
mod tmux;
