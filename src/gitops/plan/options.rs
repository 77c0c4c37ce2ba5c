//! The inputs of planning that come from neither the source's files nor the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::lineage::Lineage;
use super::namesake::Namesake;
use crate::model::{JobKey, Redactor, ResourceKey, Time};

/// The guards that the user has lifted, and facts about the pass that the caller works out.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    pub retry: BTreeSet<JobKey>,
    /// The paths of the variables whose reverted value is to be written again.
    pub retry_variables: BTreeSet<String>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    pub allow_older: bool,
    pub ignore_windows: bool,
    /// What an earlier source of the same run is about to write.
    pub written_earlier: BTreeSet<ResourceKey>,
    /// The intent is an earlier commit's, and the source is returned to it.
    pub is_rollback: bool,
    /// A preview is destroyed only because it has outlived its `ttl`.
    pub is_expiry: bool,
    pub lineage: Lineage,
    pub namesake: Option<Namesake>,
    pub now: Time,
    /// Only a pass of `reconcile` obeys `self_heal`, and waits for a deploy window instead of failing.
    pub is_unattended: bool,
    /// The attempts that were made a moment ago, and are not made again yet.
    pub deferred: BTreeMap<ResourceKey, AttemptId>,
    pub watch: Option<WatchOptions>,
    pub redactor: Redactor,
}

/// What a watcher knows about the revision that it has read.
#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    /// The index of the newest record that had been seen when the read began. A newer record may
    /// come from a commit that the read has missed.
    pub read_after: u64,
    /// False until a second read has shown that no file was missing only for a moment.
    pub may_remove: bool,
    /// The attempts that its running pass is making. Their fit is not checked again.
    pub running: BTreeMap<ResourceKey, AttemptId>,
}

/// What a step is an attempt at. A step for another spec is a new attempt, and need not wait.
#[derive(Clone, Debug, PartialEq)]
pub enum AttemptId {
    /// It holds the hash of the spec or of the encrypted file.
    Apply(String),
    Verify,
    Remove,
    Bookkeeping,
}

impl PlanOptions {
    /// Whether a record's owner keeps this source away from the resource.
    pub(super) fn is_foreign(&self, record_owner: &String, owner: &str) -> bool {
        record_owner != owner && self.adopt_from.as_ref() != Some(record_owner)
    }
}
