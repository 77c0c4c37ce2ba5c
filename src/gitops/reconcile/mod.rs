//! Observes a cluster, carries out a plan, and waits for the outcome. It prints nothing: all of its
//! output is an [`Event`].

mod assess;
mod consul_note;
mod error;
mod event;
mod execute;
mod intent;
mod missing_allocations;
mod observe;
mod operate;
mod reader;
mod records;
mod restart;
pub(super) mod variables;
mod wait;

pub use assess::{Goal, JobView, RolloutStatus, delay_reason};
pub use error::ReconcileError;
pub use event::{Amount, Event, Events, Progress, Report, RolloutFailure, RolloutResult};
pub use execute::execute;
pub use intent::{GuardOverrides, intent_of};
pub use observe::Observer;
pub use operate::set_suspended;
pub use reader::ClusterReader;
pub use records::RecordStore;
pub use wait::{Timeouts, Waiter};
