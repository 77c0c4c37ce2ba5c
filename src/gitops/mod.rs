//! The reconciler: it reads a source, plans against a cluster, applies the plan, and watches both.
//! It reaches a cluster only through `api`, and never imports the agent.

pub mod admin;
pub mod allocation_state;
pub mod commit_status;
pub mod diagnosis;
pub mod doctor;
pub mod embedded;
pub mod events;
mod expiry;
pub mod forge;
pub mod git;
pub mod history;
pub mod images;
pub mod lock_holder;
pub mod lock_state;
pub mod lookup;
pub mod outcome;
pub mod pass;
pub mod plan;
pub mod preview;
pub mod reconcile;
pub mod redact;
mod rounds;
mod running_commit;
pub mod saved_plan;
pub mod set;
pub mod sops;
pub mod source;
pub mod status;
pub mod sync;
pub mod target;
mod task_messages;
pub mod text;
pub mod usage;
pub mod volumes;
pub mod watch;
