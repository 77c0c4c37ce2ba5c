//! Applying to a real Nomad, apart from the shared scenarios.

mod csi;
mod docker;
mod example;
mod submission;
mod versions;
