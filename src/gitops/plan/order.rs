//! Working out which steps wait for which, from the jobs' `after` settings.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::step::{Action, Step};
use crate::model::JobKey;

type Edges = BTreeMap<JobKey, Vec<JobKey>>;

/// Fills in each step's `waits_for`. A job is submitted after the jobs that it depends on, and
/// removed after the jobs that depended on it.
pub fn link(steps: &mut [Step]) {
    let actions: BTreeMap<_, _> =
        steps.iter().map(|step| (step.job.clone(), step.action)).collect();
    let mut edges = Edges::new();
    let mut add = |later: &JobKey, earlier: &JobKey| {
        // Records from different revisions can contradict each other, so an edge that would close a
        // cycle is left out.
        if !reaches(&edges, earlier, later) {
            edges.entry(later.clone()).or_default().push(earlier.clone());
        }
    };
    for step in steps.iter().filter(|step| step.submits()) {
        let needs = step
            .record
            .after
            .iter()
            .filter(|job| actions.get(job).is_some_and(|it| *it != Action::UpdateRecord));
        needs.for_each(|job| add(&step.job, job));
    }
    for step in steps.iter() {
        let needed = step.seen_record.iter().flat_map(|record| &record.after);
        needed
            .filter(|job| actions.get(job) == Some(&Action::Remove))
            .for_each(|job| add(job, &step.job));
    }
    for step in steps.iter_mut() {
        step.waits_for = edges.remove(&step.job).unwrap_or_default();
    }
    while block_dependents(steps) {}
}

fn reaches(edges: &Edges, from: &JobKey, to: &JobKey) -> bool {
    let (mut open, mut seen) = (vec![from], BTreeSet::new());
    while let Some(job) = open.pop() {
        if job == to {
            return true;
        }
        open.extend(edges.get(job).into_iter().flatten().filter(|next| seen.insert(*next)));
    }
    false
}

/// Blocks each step that waits for a blocked one. Returns whether it blocked any.
fn block_dependents(steps: &mut [Step]) -> bool {
    let blocked: BTreeMap<_, _> = steps
        .iter()
        .filter_map(|step| Some((step.job.clone(), step.blocked_by.as_ref()?.is_guard())))
        .collect();
    let mut found = false;
    for step in steps.iter_mut().filter(|step| step.blocked_by.is_none()) {
        let blocker = step.waits_for.iter().find_map(|job| blocked.get_key_value(job));
        step.blocked_by =
            blocker.map(|(job, &guard)| BlockReason::After { job: job.clone(), guard });
        found |= step.blocked_by.is_some();
    }
    found
}
