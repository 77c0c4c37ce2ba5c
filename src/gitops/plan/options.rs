//! The inputs of planning that come from neither the source's files nor the cluster.

use std::collections::BTreeSet;

use crate::model::{JobKey, Time};

/// What the user has allowed, and what only the source's history can tell.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub retry: BTreeSet<JobKey>,
    pub adopt: bool,
    pub adopt_from: Option<String>,
    pub force_prune: bool,
    /// A commit that was applied already, and descends from the one being planned.
    pub newer_revision: Option<String>,
    /// The time, for a pass that nobody attends: it keeps to deploy windows and `self_heal`.
    pub unattended_at: Option<Time>,
    /// Jobs that a watcher has tried a moment ago.
    pub deferred: BTreeSet<JobKey>,
}
