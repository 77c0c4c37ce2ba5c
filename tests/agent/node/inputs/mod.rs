//! What a task is given before it starts: artifacts, templates and Vault tokens.

mod artifacts;
mod docker;
mod templates;
mod vault;
