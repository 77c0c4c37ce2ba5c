//! Tests of the `docker` driver that need a real Docker Engine.

mod engine_restart;
mod pulls;
mod settings;
