//! The reconciler: it reads a source, plans against a cluster, applies the plan, and watches both.
//! It reaches a cluster only through `api`, and never imports the agent.

pub mod forge;
pub mod plan;
pub mod reconcile;
pub mod sops;
pub mod source;
pub mod watch;
