//! Why the reconciler could not observe a cluster, plan, or act on a job.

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
