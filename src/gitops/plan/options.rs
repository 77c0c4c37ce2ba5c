//! The inputs of planning that come from neither the source's files nor the cluster.

use std::collections::BTreeSet;

use crate::model::{JobKey, Time};

/// The guards that the user has lifted, and facts about the pass that the caller works out.
#[derive(Clone, Debug, Default)]
pub struct PlanOptions {
    pub retry: BTreeSet<JobKey>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    /// A commit that has been applied already, and descends from the one being planned.
    pub newer_revision: Option<String>,
    /// The current time, if this is a pass of `reconcile`. Only those obey deploy windows and
    /// `self_heal`.
    pub unattended_at: Option<Time>,
    /// Jobs that a watcher tried recently, and is backing off from.
    pub deferred: BTreeSet<JobKey>,
}
