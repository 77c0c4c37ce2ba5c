//! Observes a cluster, carries out a plan, waits for the outcome, and does it again on a change.
//! It draws nothing: all that it has to say is an [`Event`].

mod absences;
mod assess;
mod consul_note;
mod event;
mod execute;
mod health;
mod intent;
mod observe;
mod operate;
mod records;
mod restart;
pub(super) mod variables;
mod wait;

pub use assess::{Goal, JobView};
pub use event::{Amount, Event, Events, Failure, Progress, Report, Verdict};
pub use execute::execute;
pub use health::Health;
pub use intent::{Permissions, intent_of};
pub use observe::{Lookout, Observer};
pub use operate::set_suspended;
pub use records::Records;
pub use wait::{Limits, Waiter};

use crate::api::client::ClientError;
use crate::api::record::RecordError;
use crate::model::JobKey;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReconcileError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error("the target does not accept {job}: {why}")]
    Rejected { job: JobKey, why: String },
    #[error("--retry {0}: the source has no such job")]
    UnknownRetry(String),
}
