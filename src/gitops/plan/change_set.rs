//! A whole plan: its steps, and what it writes to the source's record. Saved plans store it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::previews::{ExpiredPreview, PreviewUpdate};
use super::seen_records::SeenRecords;
use super::step::Step;
use crate::api::record::{Commit, SourceRecord, SourceState, Waiting};
use crate::model::{JobKey, Redacted, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub owner: String,
    pub commit: Option<Commit>,
    /// Jobs come before variables. Within each, removals come first, and the rest are sorted by
    /// name.
    pub steps: Vec<Step>,
    /// It is `None` if the plan is refused whole, or the source neither has nor wants anything.
    pub source: Option<SourceUpdate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<PreviewUpdate>,
    /// A saved plan does only what it shows, so it removes none of these.
    #[serde(skip)]
    pub expired: Vec<ExpiredPreview>,
    /// The modify index of each job that a step needs healthy, and that the plan does not submit.
    #[serde(default, with = "crate::model::pairs")]
    pub relied_on: BTreeMap<JobKey, u64>,
    /// The number of jobs that need nothing.
    pub unchanged: usize,
    pub warnings: Vec<Redacted>,
    /// A watcher has deferred steps that it can decide only after reading the source again.
    #[serde(skip)]
    pub needs_reread: bool,
    /// Only a plan to apply can be saved.
    #[serde(skip)]
    pub purpose: Purpose,
    /// For a rollback, what the source still asks for.
    #[serde(skip)]
    pub waiting: Option<Vec<Waiting>>,
    /// When a deploy window opens next, if none is open.
    #[serde(skip)]
    pub window_opens: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Apply,
    Rollback,
    Destroy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceUpdate {
    Apply {
        /// The namespace that holds the record.
        namespace: String,
        seen: Option<Box<SourceRecord>>,
        to: SourceState,
        /// Copies of the record in other namespaces, to be deleted.
        obsolete: Vec<SourceRecord>,
        /// Whether the plan covers the whole source, and so knows all that is waiting.
        is_whole: bool,
        /// Every record that the plan was made from. If `to` is new, they are compared with the
        /// cluster once it has been written, because an older run may have written in between.
        records: Box<SeenRecords>,
    },
    /// These records are deleted once every step is done.
    Delete(Vec<SourceRecord>),
}

impl Plan {
    /// The steps that change a resource or its owner, including those that are blocked.
    pub fn changes(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.is_change())
    }

    /// The steps that `apply` would carry out.
    pub fn unblocked(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.blocked_by.is_none())
    }
}
