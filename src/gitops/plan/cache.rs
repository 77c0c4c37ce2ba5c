//! Lets a watcher plan only the jobs that may need something.
//!
//! A job is clean if a plan has found nothing to do or say about it, without reading it in full. It
//! stays clean for as long as its spec, its record and its entry in the listing stay the same. The
//! planner is then given the source and the cluster without that job, and makes the same plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::intent::{Intent, Scope};
use super::observed::{JobListings, Observed};
use super::options::PlanOptions;
use super::step::{Action, Step};
use crate::model::JobKey;

/// What the last plan was made from.
pub struct PlanCache {
    pub intent: Arc<Intent>,
    pub listings: JobListings,
    /// The jobs that the source has or has had, and that are not clean.
    pub dirty: BTreeSet<JobKey>,
}

impl PlanCache {
    /// The jobs that are not known to be clean, with all that they come after. It is `None` if no
    /// job is known to be clean.
    pub fn jobs_to_plan(&self, intent: &Intent, observed: &Observed) -> Option<BTreeSet<JobKey>> {
        // These say which of a job's fields its record lists as sensitive.
        if intent.secrets != self.intent.secrets {
            return None;
        }
        let listings = observed.listings();
        let changed = intent.jobs.changed_keys(&self.intent.jobs).into_iter();
        let mut open = Vec::from_iter(
            changed.chain(listings.changed_since(&self.listings)).chain(&self.dirty),
        );
        let mut jobs = BTreeSet::new();
        while let Some(job) = open.pop() {
            if jobs.insert(job.clone()) {
                open.extend(intent.jobs.get(job).into_iter().flat_map(|it| &it.after));
            }
        }
        Some(jobs)
    }
}

/// Takes the steps and their warnings as they are before the guards. It returns `None` if the clean
/// jobs may matter to the plan, as they do to a removal or to a variable that they may read.
pub(super) fn dirty_jobs(
    steps: &[(Step, Vec<String>)],
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
) -> Option<BTreeSet<JobKey>> {
    let is_ordinary = options.watch.is_some()
        && options.retry.is_empty()
        && options.adopt_from.is_none()
        && intent.scope == Scope::WholeSource
        && intent.preview.is_none()
        && observed.unreadable.is_empty()
        && observed.sources.iter().all(|it| it.state.rollback.is_none());
    let mut dirty = is_ordinary.then(BTreeSet::new)?;
    for (step, warnings) in steps {
        let is_wanted = step.hash.is_some();
        match step.key.as_job() {
            Some(job) if is_wanted => {
                let is_clean = step.action == Action::UpdateRecord
                    && step.blocked_by.is_none()
                    && !step.has_upkeep()
                    && warnings.is_empty()
                    && !observed.details.contains_key(&job);
                dirty.extend((!is_clean).then_some(job));
            }
            // Only the record of a removed job is left, and that goes when its time is up.
            Some(job) if !step.job_record()?.is_owned() => drop(dirty.insert(job)),
            // A namespace or a pool that the source has dropped is kept for any job that is in it.
            None if step.is_bookkeeping() && (is_wanted || !step.key.kind.is_object()) => {}
            _ => return None,
        }
    }
    Some(dirty)
}
