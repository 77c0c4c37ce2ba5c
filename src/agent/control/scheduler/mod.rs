//! The scheduler: a pure function from the state, the time and a seed to decisions and the next
//! wake-up. Everything that it remembers can be worked out again from the state, so a new leader
//! starts with an empty scheduler.

mod disconnect;
mod drain;
mod eligibility;
mod fit;
mod free_resources;
mod group_pass;
mod ids;
mod infeasible;
mod job_pass;
mod operators;
mod pass_mode;
mod periodic;
mod placement;
mod rollout;
mod score;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use crate::agent::control::state::{Command, Registration, Rejection, State};
use crate::model::{EvalId, Job, JobKey, PlacementFailures, Time};
use free_resources::FreeResources;
use job_pass::{JobPass, JobResult};
use pass_mode::PassMode;

#[derive(Default)]
pub struct Scheduler {
    seen_index: u64,
    seen_time: Time,
    wakeups: BTreeMap<JobKey, Time>,
    wakeups_by_time: BTreeSet<(Time, JobKey)>,
    blocked: BTreeSet<JobKey>,
    system_jobs: BTreeSet<JobKey>,
}

impl Scheduler {
    /// Schedules each job that has changed, is due, or might fit now. Applying the returned command
    /// changes those jobs, so the next round looks at them again. `None` means that there is
    /// nothing left to do.
    pub fn round(&mut self, state: &State, now: Time, seed: u64) -> Option<Command> {
        let mut dirty: BTreeSet<JobKey> =
            state.jobs_changed_after(self.seen_index).cloned().collect();
        // The clock has been set back, so a wake-up may be far too late.
        if now < std::mem::replace(&mut self.seen_time, now) {
            dirty.extend(self.wakeups.keys().cloned());
        }
        let due = self.wakeups_by_time.iter().take_while(|(at, _)| *at <= now);
        dirty.extend(due.map(|(_, key)| key.clone()));
        if state.capacity_index() > self.seen_index {
            dirty.extend(self.blocked.iter().cloned());
        }
        if state.nodes_index() > self.seen_index {
            dirty.extend(self.system_jobs.iter().cloned());
        }
        self.seen_index = state.index();

        dirty.iter().for_each(|key| self.forget(key));
        let mut jobs = Vec::new();
        for (key, result) in schedule_jobs(state, dirty, now, seed, PassMode::Normal) {
            self.remember(&key, &result);
            if !result.decisions.is_empty() {
                jobs.push((key, result.decisions));
            }
        }
        (!jobs.is_empty()).then_some(Command::Decide { based_on: state.index(), jobs })
    }

    pub fn next_wakeup(&self) -> Option<Time> {
        self.wakeups_by_time.first().map(|(at, _)| *at)
    }

    fn forget(&mut self, key: &JobKey) {
        if let Some(at) = self.wakeups.remove(key) {
            self.wakeups_by_time.remove(&(at, key.clone()));
        }
        self.blocked.remove(key);
        self.system_jobs.remove(key);
    }

    fn remember(&mut self, key: &JobKey, result: &JobResult) {
        if let Some(at) = result.wakeup {
            self.wakeups.insert(key.clone(), at);
            self.wakeups_by_time.insert((at, key.clone()));
        }
        if !result.placement_failures.is_empty() || result.awaits_other_jobs {
            self.blocked.insert(key.clone());
        }
        if result.watches_nodes {
            self.system_jobs.insert(key.clone());
        }
    }
}

/// Runs a pass over each job. Stopped jobs go first, because they free resources. The others go by
/// priority, and then by how long they have waited.
fn schedule_jobs(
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

/// Reports what would not fit if these jobs were removed and registered, all together. It runs the
/// real scheduler on a copy of the state.
pub fn preview(
    mut state: State,
    register: Vec<Arc<Job>>,
    remove: Vec<JobKey>,
    now: Time,
) -> Vec<(JobKey, Result<PlacementFailures, Rejection>)> {
    let mut previews = Vec::new();
    let mut keys: BTreeSet<_> = remove.iter().cloned().collect();
    for job in remove {
        // This is rejected if the job is already gone, and then it holds no resources anyway.
        let _ =
            state.apply(Command::Deregister { job, purge: false, eval: EvalId::default() }, now);
    }
    for job in register {
        let key = job.key();
        let registration = Registration {
            job,
            stopped: false,
            expect_index: None,
            force: false,
            eval: EvalId::default(),
        };
        match state.apply(Command::Register(registration), now) {
            Ok(_) => drop(keys.insert(key)),
            Err(rejection) => previews.push((key, Err(rejection))),
        }
    }
    let results = schedule_jobs(&state, keys, now, 0, PassMode::Preview);
    previews.extend(results.into_iter().map(|(key, result)| (key, Ok(result.placement_failures))));
    previews
}
