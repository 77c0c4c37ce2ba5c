//! What a new user meets first: `init`, `doctor`, and completion at the prompt.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod completions;
mod doctor;
mod init;
mod manual;
