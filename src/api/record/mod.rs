//! What the reconciler remembers in the cluster: a record for each source and each resource. Each
//! is one variable under `trueup/`, and a stored format: add fields with defaults, and never change
//! the name that one is stored under.

mod job;
mod job_transition;
mod previews;
mod resource;
mod rollback;
mod source;
mod stored;

pub use job::{Attempt, Baseline, Commit, JobPhase, JobRecord, Policy};
pub use job_transition::JobTransition;
pub use previews::{PreviewChange, PreviewEntry, PreviewTransition, PreviewsRecord};
pub use resource::{ResourceRecord, ResourceTransition};
pub use rollback::SourceRollback;
pub use source::{AppliedCommit, SourceRecord, SourceState, SourceTransition, Waiting};
pub use stored::{Next, Record, RecordError, Stamp, owner_in, short_hash};
