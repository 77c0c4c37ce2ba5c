//! What a plan says about one job. Saved plans store these types.

use serde::{Deserialize, Serialize};

use super::block_reason::BlockReason;
use super::effects::{GroupEffect, Risk};
use crate::api::record::JobRecord;
use crate::model::{Job, JobKey};
use crate::spec::diff::FieldChange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobKey,
    pub action: Action,
    pub cause: Cause,
    /// The fields that change, with secrets masked.
    pub fields: Vec<FieldChange>,
    pub effects: Vec<GroupEffect>,
    pub risks: Vec<Risk>,
    pub fit: Fit,
    #[serde(rename = "hindrance")]
    pub blocked_by: Option<BlockReason>,
    /// The steps that must succeed before this one starts.
    pub waits_for: Vec<JobKey>,
    /// The job to submit.
    pub spec: Option<Job>,
    /// The job's `JobModifyIndex` when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    /// The job's record when the plan was made.
    pub seen_record: Option<JobRecord>,
    /// The record to write.
    pub record: JobRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Remove,
    /// Take ownership of a job that already matches the source.
    Adopt,
    /// Give up ownership of a job without stopping it.
    Release,
    /// Resume waiting for a rollout that an earlier run started.
    Await,
    /// Submit a spec whose text has changed, although the diff shows no difference.
    #[serde(rename = "restate")]
    Resubmit,
    /// Update the record, and leave the job alone.
    #[serde(rename = "note")]
    UpdateRecord,
    /// Delete the record of a job that is gone from the cluster, or that somebody else has started
    /// again.
    #[serde(rename = "forget")]
    DeleteRecord,
}

/// Why a step is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The source has changed.
    Source,
    /// Something other than the source changed the job in the cluster.
    Drift,
    /// The same spec is tried again after a failure.
    Retry,
}

/// Whether the scheduler can place the job's allocations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    #[default]
    #[serde(rename = "not_asked")]
    NotChecked,
    Fits,
    /// The text says what the cluster lacks.
    #[serde(rename = "lacking")]
    Unplaceable(String),
}

impl Step {
    pub fn is_change(&self) -> bool {
        matches!(
            self.action,
            Action::Create | Action::Update | Action::Remove | Action::Adopt | Action::Release
        )
    }

    /// Whether the step changes only the record.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.action, Action::UpdateRecord | Action::DeleteRecord)
    }

    pub fn submits(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update | Action::Resubmit)
    }

    pub fn replaces_allocations(&self) -> bool {
        self.effects.iter().any(|effect| effect.replaced > 0)
    }

    pub fn is_refused(&self) -> bool {
        self.blocked_by.as_ref().is_some_and(BlockReason::is_guard)
    }
}
