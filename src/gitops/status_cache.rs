//! Lets a watcher judge again only the jobs whose sync or health may have changed.

use std::collections::BTreeSet;

use super::lock_state::LockState;
use super::plan::{JobListings, Observed};
use super::sync::SourceFacts;
use crate::model::JobKey;

/// What the last look at the cluster has seen.
pub struct StatusCache {
    listings: JobListings,
    sources: SourceFacts,
    /// The jobs whose status may change while their records and their entries in the listing do not.
    pub dirty: BTreeSet<JobKey>,
}

impl StatusCache {
    pub(super) fn new(observed: &Observed, locks: &[LockState], dirty: BTreeSet<JobKey>) -> Self {
        Self { listings: observed.listings(), sources: SourceFacts::of(observed, locks), dirty }
    }

    /// The jobs that have changed or are dirty, with their launches.
    pub(super) fn jobs_to_read(&self, observed: &Observed) -> BTreeSet<JobKey> {
        let listings = observed.listings();
        let mut jobs = BTreeSet::new();
        for job in listings.changed_since(&self.listings).chain(&self.dirty) {
            let launches = listings.jobs.with_prefix(&job.namespace, format!("{}/", job.id));
            jobs.extend(launches.map(|it| it.0).chain([job]).cloned());
        }
        jobs
    }

    /// Whether the other jobs are as they were.
    pub(super) fn is_valid(&self, observed: &Observed, locks: &[LockState]) -> bool {
        self.sources == SourceFacts::of(observed, locks)
    }
}
