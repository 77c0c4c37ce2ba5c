//! Observes a cluster, carries out a plan, and waits for the outcome. It prints nothing: all of its
//! output is an [`Event`].

mod assess;
mod consul_note;
mod error;
mod event;
mod event_store;
mod execute;
mod fit;
mod former_sources;
mod health;
mod input_changes;
mod intent;
mod job_step;
mod job_wait;
mod journal;
mod mirror;
mod missing_allocations;
mod namespace_removal;
mod observe;
mod operate;
mod preview_record;
mod pulls;
mod reader;
mod records;
mod resource_step;
mod restart;
mod reverted_values;
mod source_record;
mod stored_secrets;
mod system_jobs;
mod wait;

pub use assess::JobView;
pub use consul_note::consul_note;
pub use error::{ErrorKind, PassError, ReconcileError, Refusal};
pub use event::{Amount, Event, Events, Progress, Report, RolloutResult, Subject};
pub use event_store::{EventStore, StoredEvents, current_user};
pub use execute::{execute, has_work};
pub use fit::placements;
pub use former_sources::former_source_warnings;
pub use health::{Health, HealthFacts, Judgement, Trouble, UnavailableVolume};
pub use intent::{GuardOverrides, IntentCache, intent_of, intent_with_spec_of, items_of};
pub use observe::Observer;
pub use operate::{is_way_back, resume_source, set_suspended};
pub use reader::ClusterReader;
#[cfg(feature = "agent")]
pub use reader::Previews;
pub use records::RecordStore;
pub use source_record::refused_changes;
pub use stored_secrets::{
    FailingTasks, learn_job_secrets, learn_task_inputs, learn_variable_secrets,
};
pub use system_jobs::missing_allocation_warnings;
pub use wait::{Timeouts, Waiter};
