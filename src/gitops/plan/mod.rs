//! Compares what a source wants with what a cluster has, and makes a `Plan`. Every choice is made
//! here, and `apply` carries out the same value that `plan` prints.
//!
//! A [`Draft`] has a step for every resource, and has passed the guards. The caller asks the
//! scheduler whether its jobs fit, and [`Draft::finish`] then orders the removals.

mod between;
mod block_reason;
mod cache;
mod change_set;
mod draft;
mod effects;
mod guards;
mod intent;
mod job_state;
mod lineage;
mod moves;
mod namesake;
mod needs;
mod nomad_rewrites;
mod objects;
mod observed;
mod options;
mod order;
mod pitfalls;
mod planted;
mod previews;
mod readers;
mod removal_order;
mod renames;
mod resources;
mod rollback;
mod scaling;
mod seen_records;
mod shell;
mod source_update;
mod step;
mod submission;
mod unwanted_job;
mod variables;
mod volumes;
mod wanted_job;

pub use between::between;
#[cfg(all(test, feature = "agent"))]
pub use block_reason::Remedy;
pub use block_reason::{BlockReason, Hold};
pub use cache::PlanCache;
pub use change_set::{Plan, Purpose, SourceUpdate};
pub use draft::{Draft, Placement};
pub use effects::{GroupEffect, Risk, Strategy};
pub use intent::{
    Intent, Items, MovedFrom, Scope, WantedJob, WantedObject, WantedVariable, WantedVolume,
};
pub use job_state::{Drift, JobState};
pub use lineage::{History, Lineage};
pub use namesake::{Evidence, Namesake};
pub use needs::{frees_enough_for, may_use, shares_a_port, shares_a_volume, static_ports};
pub use observed::{
    JobDetail, JobListings, Observed, SeenObject, SeenVariable, SeenVolume, UnreadableRecord,
};
pub use options::{AttemptId, PlanOptions, WatchOptions};
#[cfg(all(test, feature = "agent"))]
pub use planted::Fault;
pub use previews::{ExpiredPreview, PreviewState, PreviewUpdate, PreviewUpdateKind};
pub use seen_records::SeenRecords;
pub use shell::shell_quote;
pub use step::{
    Action, Cause, Change, Fit, JobChange, KeyChanges, Reaction, Reader, RecordWrites, Stage, Step,
    VariableChange,
};
