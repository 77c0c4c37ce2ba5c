//! Reads and writes single records, always by compare-and-set.

use super::{Event, Goal, ReconcileError, RolloutResult, Waiter};
use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::record::{JobPhase, JobRecord};
use crate::model::JobKey;

pub struct RecordStore<'a>(pub &'a Client);

impl RecordStore<'_> {
    pub async fn get(&self, job: &JobKey) -> Result<Option<JobRecord>, ReconcileError> {
        let variable = self.0.variable(&JobRecord::variable_for(job)).await?;
        Ok(variable.as_ref().map(JobRecord::from_variable).transpose()?)
    }

    /// Fails if the stored record has changed since it was read. On success `record` gets its new
    /// index, so that it can be written again.
    pub async fn put(&self, record: &mut JobRecord) -> ClientResult<()> {
        record.index = self.0.put_variable(&record.to_variable()).await?;
        Ok(())
    }

    pub async fn delete(&self, record: &JobRecord) -> ClientResult<()> {
        self.0.delete_variable(&record.to_variable()).await
    }
}

impl Waiter {
    /// Waits for the version with this `JobModifyIndex`. If `record` is about that version, the
    /// outcome is written to it.
    pub(super) async fn wait_for_rollout(
        &self,
        key: &JobKey,
        index: u64,
        record: Option<JobRecord>,
    ) -> RolloutResult {
        let result = self.wait_until(key, Goal::Version(index)).await;
        let outcome = match &result {
            RolloutResult::Done(_) => JobPhase::Succeeded,
            RolloutResult::Failed(failure) => JobPhase::failed(&failure.cause, failure.transient),
            _ => return result,
        };
        if let Some(record) = record.filter(|record| record.job_index == index) {
            self.record_outcome(JobRecord { phase: outcome, ..record }).await;
        }
        result
    }

    /// A failure to write is only a warning, because it does not change the outcome that was seen.
    pub(super) async fn record_outcome(&self, mut record: JobRecord) {
        match RecordStore(&self.client).put(&mut record).await {
            // Another run has written since, and knows at least as much.
            Ok(()) | Err(ClientError::Conflict) => {}
            Err(error) => (self.events)(Event::Warning(format!(
                "the outcome of {} was not recorded, so the next run looks at it again: {error}",
                record.job
            ))),
        }
    }
}
