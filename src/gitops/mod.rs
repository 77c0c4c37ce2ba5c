//! The reconciler: it reads a source, plans against a cluster, applies the plan, and watches both.
//! It reaches a cluster only through `api`, and never imports the agent.

pub mod admin;
pub mod allocation_state;
pub mod commit_status;
pub mod doctor;
pub mod embedded;
pub mod forge;
pub mod health;
pub mod history;
pub mod lookup;
pub mod outcome;
pub mod pass;
pub mod plan;
pub mod reconcile;
pub mod redact;
mod rounds;
pub mod saved_plan;
pub mod sops;
pub mod source;
pub mod target;
pub mod text;
pub mod usage;
pub mod watch;
