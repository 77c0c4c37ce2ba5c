//! The replicated state and the commands that change it. Applying a command makes no choices and
//! reads no clock, so every server, and every later release, replays a log to the same state.

mod access;
mod apply;
mod apply_decision;
mod apply_node;
mod apply_report;
mod changes;
mod claim;
mod command;
mod deadlines;
mod disks;
mod fallback_values;
mod history;
mod inputs;
#[cfg(test)]
mod invariants;
mod job_entry;
mod listings;
mod position;
mod protocol;
mod rejection;
mod restore;
mod retention;
mod service_index;
mod services;
mod tables;
mod topic;
mod usage;
mod variable_index;
mod volume_claims;
mod volumes;

pub use access::*;
pub use claim::VolumeClaim;
pub use command::*;
pub use job_entry::*;
pub use protocol::PROTOCOL_LEVEL;
pub use rejection::Rejection;
pub use retention::Retention;
pub use tables::State;
pub use topic::Topic;
pub use usage::Usage;
