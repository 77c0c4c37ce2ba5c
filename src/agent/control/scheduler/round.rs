//! One round of scheduling, in which the jobs share the free resources.

use std::cmp::Reverse;

use fastrand::Rng;

use super::free_resources::FreeResources;
use super::job_pass::{JobPass, JobResult};
use super::pass_mode::PassMode;
use crate::agent::control::state::{JobEntry, State};
use crate::model::Time;

/// The order of the passes. Stopped jobs go first, because they free resources. The others go by
/// priority, and then by how long they have waited.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(bool, Reverse<i64>, u64);

impl Rank {
    pub fn of(entry: &JobEntry) -> Self {
        Self(!entry.current.stopped, Reverse(entry.current.job.priority()), entry.current.index)
    }
}

pub struct Round<'a> {
    state: &'a State,
    now: Time,
    mode: PassMode,
    free_resources: FreeResources<'a>,
    rng: Rng,
    /// After this many decisions, a pass leaves its job's other empty slots to the next round.
    pub most_decisions: usize,
}

impl<'a> Round<'a> {
    pub fn new(state: &'a State, now: Time, seed: u64, mode: PassMode) -> Self {
        let (free_resources, rng) = (FreeResources::new(state, mode), Rng::with_seed(seed));
        Self { state, now, mode, free_resources, rng, most_decisions: usize::MAX }
    }

    pub fn pass(&mut self, entry: &'a JobEntry) -> JobResult {
        let Self { state, now, mode, most_decisions, .. } = *self;
        let mut pass =
            JobPass::new(state, entry, now, mode, &mut self.free_resources, &mut self.rng);
        pass.most_decisions = most_decisions;
        pass.run()
    }
}
