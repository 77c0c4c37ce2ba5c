//! The reconciler, through the binary.

mod forge;
mod images;
mod plan;
mod previews;
mod reconcile;
mod rollback;
mod set;
mod sops;
mod source;
mod status;
mod watch;
