//! Tests of the server that need the `nomad` program.

mod cli;
mod cluster;
