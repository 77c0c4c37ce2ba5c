//! Reads and writes single records, always by compare-and-set.

use super::{Event, Goal, ReconcileError, Verdict, Waiter};
use crate::api::client::{Answer, Client, ClientError};
use crate::api::record::{Record, Standing};
use crate::model::JobKey;

pub struct Records<'a>(pub &'a Client);

impl Records<'_> {
    pub async fn get(&self, job: &JobKey) -> Result<Option<Record>, ReconcileError> {
        let variable = self.0.variable(&Record::place_of(job)).await?;
        Ok(variable.as_ref().map(Record::from_variable).transpose()?)
    }

    /// Fails if it has changed since it was read. Afterwards `record` can be written again.
    pub async fn put(&self, record: &mut Record) -> Answer<()> {
        record.index = self.0.put_variable(&record.to_variable()).await?;
        Ok(())
    }

    pub async fn delete(&self, record: &Record) -> Answer<()> {
        self.0.delete_variable(&record.to_variable()).await
    }
}

impl Waiter {
    /// Waits for a version, and writes the outcome down if it is the one that the record is about.
    pub(super) async fn see_through(
        &self,
        key: &JobKey,
        index: u64,
        record: Option<Record>,
    ) -> Verdict {
        let verdict = self.until(key, Goal::Version(index)).await;
        let standing = match &verdict {
            Verdict::Done(_) => Standing::Succeeded,
            Verdict::Failed(failure) => Standing::failed(&failure.cause, failure.passing),
            _ => return verdict,
        };
        if let Some(record) = record.filter(|record| record.job_index == index) {
            self.conclude(Record { standing, ..record }).await;
        }
        verdict
    }

    /// The outcome was seen and stands, even if it cannot be written down.
    pub(super) async fn conclude(&self, mut record: Record) {
        match Records(&self.client).put(&mut record).await {
            // Another run has written since, and knows at least as much.
            Ok(()) | Err(ClientError::Conflict) => {}
            Err(error) => (self.events)(Event::Warning(format!(
                "the outcome of {} was not recorded, so the next run looks at it again: {error}",
                record.job
            ))),
        }
    }
}
