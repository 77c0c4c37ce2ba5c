//! Applying to a real Nomad, apart from the shared scenarios.

mod docker;
mod example;
