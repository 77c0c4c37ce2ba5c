//! The `docker` and `podman` drivers.

mod docker;
mod engine_faults;
mod podman;
