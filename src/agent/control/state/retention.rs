//! Chooses the ended allocations and finished jobs to garbage-collect. Only age and count decide how
//! many go, so no other condition can hold up collection.

use super::{Command, State};
use crate::model::{AllocId, Allocation, JobKey, Nanos, Time};

/// How long a finished job with no allocations is kept, so that a client that is waiting for it can
/// read its result.
const RESULT_GRACE: Nanos = Nanos::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How long ended allocations and finished jobs are kept.
    pub max_age: Nanos,
    pub ended_allocs_per_node: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Nanos::from_hours(4), ended_allocs_per_node: 50 }
    }
}

impl Retention {
    /// Returns the command that collects what has expired, if any, and the time of the next expiry.
    pub fn due(&self, state: &State, now: Time) -> (Option<Command>, Option<Time>) {
        let mut next: Option<Time> = None;
        let mut has_expired = |ended: Time, age: Nanos| {
            let expires = ended + age;
            if expires > now {
                next = Some(next.map_or(expires, |next| next.min(expires)));
            }
            expires <= now
        };
        let derived = &state.derived;
        let expired =
            derived.ended_allocs.iter().take_while(|(at, _)| has_expired(*at, self.max_age));
        let mut allocs: Vec<AllocId> = expired.map(|(_, id)| id.clone()).collect();
        let kept = self.ended_allocs_per_node;
        let over_limit =
            derived.nodes_by_ended_count.iter().rev().take_while(|(ended, _)| *ended > kept);
        for (_, node) in over_limit {
            let ended =
                derived.by_node[node].ended.iter().filter(|(at, _)| *at + self.max_age > now);
            let ended = ended.filter_map(|(_, id)| Some(&**state.alloc(id)?));
            allocs.extend(Allocation::least_worth_keeping(ended.collect(), kept));
        }
        let mut jobs: Vec<JobKey> = Vec::new();
        for (finished, age) in
            [(&derived.finished_jobs, self.max_age), (&derived.empty_jobs, RESULT_GRACE)]
        {
            jobs.extend(
                finished
                    .iter()
                    .take_while(|(at, _)| has_expired(*at, age))
                    .map(|(_, key)| key.clone()),
            );
        }
        let any = !allocs.is_empty() || !jobs.is_empty();
        (any.then_some(Command::Collect { allocs, jobs }), next)
    }

    /// Returns the command that collects everything that has ended, whatever its age.
    pub fn everything(state: &State) -> Command {
        Command::Collect {
            allocs: state.derived.ended_allocs.iter().map(|(_, id)| id.clone()).collect(),
            jobs: state.derived.finished_jobs.iter().map(|(_, key)| key.clone()).collect(),
        }
    }
}
