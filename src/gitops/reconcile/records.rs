//! Reads single records, and writes their transitions by compare-and-set.

use super::error::ReconcileError;
use crate::api::client::{Client, ClientError};
use crate::api::record::{JobRecord, Record, Stamp};
use crate::model::{JobKey, Variable};

/// Each conflict means that another writer has made progress, so a few tries are enough.
const MAX_TRIES: usize = 5;

pub struct RecordStore<'a>(pub &'a Client);

/// What became of a transition that was made on the latest record.
pub enum Applied<R> {
    /// It holds the record afterwards, unless the transition deleted it.
    Yes(Option<R>),
    /// The record has moved on. It holds what is there now.
    No(Option<R>),
}

impl RecordStore<'_> {
    pub async fn get(&self, job: &JobKey) -> Result<Option<JobRecord>, ReconcileError> {
        self.read(&JobRecord::variable_for(job)).await
    }

    pub async fn read<R: Record>(&self, location: &Variable) -> Result<Option<R>, ReconcileError> {
        Ok(self.0.variable(location).await?.as_ref().map(R::from_variable).transpose()?)
    }

    /// Makes the transitions in one write, and returns the record afterwards. It is a conflict if
    /// the stored record is no longer `seen`, or if they do not apply to it.
    pub async fn apply<R: Record>(
        &self,
        seen: Option<&R>,
        transitions: &[R::Transition],
    ) -> Result<Option<R>, ClientError> {
        match (seen, R::after_all(seen, transitions).ok_or(ClientError::Conflict)?) {
            (_, unchanged) if transitions.is_empty() => Ok(unchanged),
            (_, Some(next)) => {
                let index = self.0.put_variable(&next.to_variable()).await?;
                let stamp = Stamp { index, ..next.stamp() };
                Ok(Some(next.with_stamp(stamp)))
            }
            (Some(seen), None) => self.0.delete_variable(&seen.to_variable()).await.map(|()| None),
            (None, None) => Ok(None),
        }
    }

    /// Records a fact. If somebody has written the record since it was `known`, such as an operator
    /// who suspends the job, the transition is made on what they wrote.
    pub async fn apply_to_latest<R: Record>(
        &self,
        location: &Variable,
        mut known: Option<R>,
        transition: R::Transition,
    ) -> Result<Applied<R>, ReconcileError> {
        let transitions = [transition];
        for _ in 0..MAX_TRIES {
            match R::after_all(known.as_ref(), &transitions) {
                None => return Ok(Applied::No(known)),
                Some(next) if next == known => return Ok(Applied::Yes(known)),
                Some(_) => {}
            }
            match self.apply(known.as_ref(), &transitions).await {
                Err(ClientError::Conflict) => known = self.read(location).await?,
                written => return Ok(Applied::Yes(written?)),
            }
        }
        Err(ClientError::Conflict.into())
    }
}
