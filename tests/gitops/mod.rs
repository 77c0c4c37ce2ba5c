//! The reconciler, through the binary.

mod forge;
mod plan;
mod reconcile;
mod rollback;
mod sops;
mod source;
mod status;
mod watch;
