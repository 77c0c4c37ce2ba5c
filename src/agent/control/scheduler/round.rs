//! One round of scheduling, in which the jobs share the free resources.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;

use super::free_resources::FreeResources;
use super::job_pass::{JobPass, JobResult};
use super::pass_mode::PassMode;
use crate::agent::control::state::State;
use crate::model::{JobKey, Time};

/// Runs a pass over each job. Stopped jobs go first, because they free resources. The others go by
/// priority, and then by how long they have waited.
pub fn schedule_jobs(
    state: &State,
    keys: BTreeSet<JobKey>,
    now: Time,
    seed: u64,
    mode: PassMode,
) -> Vec<(JobKey, JobResult)> {
    let mut jobs: Vec<_> =
        keys.into_iter().filter_map(|key| Some((state.entry(&key)?, key))).collect();
    jobs.sort_by_key(|(entry, _)| {
        (!entry.current.stopped, Reverse(entry.current.job.priority()), entry.current.index)
    });
    let (mut free_resources, mut rng) = (FreeResources::new(state, mode), Rng::with_seed(seed));
    let pass = |(entry, key)| {
        (key, JobPass::new(state, entry, now, mode, &mut free_resources, &mut rng).run())
    };
    jobs.into_iter().map(pass).collect()
}
