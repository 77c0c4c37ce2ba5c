//! What a plan says about one job. Saved plans store these types.

use serde::{Deserialize, Serialize};

use super::block_reason::Hindrance;
use super::effects::{GroupEffect, Risk};
use crate::api::record::Record;
use crate::model::{Job, JobKey};
use crate::spec::diff::FieldChange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobKey,
    pub action: Action,
    pub cause: Cause,
    /// With secrets masked.
    pub fields: Vec<FieldChange>,
    pub effects: Vec<GroupEffect>,
    pub risks: Vec<Risk>,
    pub fit: Fit,
    pub hindrance: Option<Hindrance>,
    /// The steps that must end well before this one starts.
    pub waits_for: Vec<JobKey>,
    /// What to submit.
    pub spec: Option<Job>,
    /// The job's `JobModifyIndex` when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    pub seen_record: Option<Record>,
    /// The record to write.
    pub record: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Remove,
    /// Take over a job that already is as the source says.
    Adopt,
    /// Give up a job without stopping it.
    Release,
    /// Take up the wait for what an earlier run submitted.
    Await,
    /// Submit a spec that is written differently and, as far as can be seen, means the same.
    Restate,
    /// Bring the record up to date.
    Note,
    /// Delete the record of a job that the cluster no longer has.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The source has changed.
    Source,
    /// The cluster was changed behind the source's back.
    Drift,
    /// The same spec again, after a failure.
    Retry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    #[default]
    NotAsked,
    Fits,
    Lacking(String),
}

impl Step {
    pub fn is_change(&self) -> bool {
        matches!(
            self.action,
            Action::Create | Action::Update | Action::Remove | Action::Adopt | Action::Release
        )
    }

    /// It concerns only the record.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.action, Action::Note | Action::Forget)
    }

    pub fn submits(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update | Action::Restate)
    }

    pub fn replaces_allocations(&self) -> bool {
        self.effects.iter().any(|effect| effect.replaced > 0)
    }

    pub fn is_refused(&self) -> bool {
        self.hindrance.as_ref().is_some_and(Hindrance::is_guard)
    }
}
