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
mod prefetch;
mod preview;
mod rollout;
mod round;
mod score;
mod turns;
mod volumes;

pub use preview::{check_volume_node, first_decisions, preview};
use round::{Rank, Round};

use std::collections::{BTreeMap, BTreeSet};

use crate::agent::control::state::{Command, State};
use crate::model::{JobKey, Time};
use job_pass::JobResult;
use pass_mode::PassMode;

/// A round ends once it has cost this much, so that its entry is small and the leader goes on with
/// other writes. Looking at a job or an allocation costs 1.
const COST_OF_A_ROUND: usize = 20_000;
const COST_OF_A_DECISION: usize = 10;

#[derive(Default)]
pub struct Scheduler {
    /// The jobs that wait for a pass, in their order, and the place of each.
    queue: BTreeSet<(Rank, JobKey)>,
    ranks: BTreeMap<JobKey, Rank>,
    seen_index: u64,
    seen_time: Time,
    wakeups: BTreeMap<JobKey, Time>,
    wakeups_by_time: BTreeSet<(Time, JobKey)>,
    blocked: BTreeSet<JobKey>,
    system_jobs: BTreeSet<JobKey>,
    /// Replaces [`COST_OF_A_ROUND`], so that a simulation of a few jobs has rounds that are cut short.
    pub cost_of_a_round: Option<usize>,
}

impl Scheduler {
    /// Schedules each job that has changed, is due, or might fit now. Applying the returned command
    /// changes those jobs, so the next round looks at them again. `None` means that there is
    /// nothing to do before the next wake-up.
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
        if state.nodes_index().max(state.volumes_index()) > self.seen_index {
            dirty.extend(self.system_jobs.iter().cloned());
        }
        self.seen_index = state.index();

        for key in dirty {
            self.forget(&key);
            if let Some(rank) = state.entry(&key).map(Rank::of) {
                self.ranks.insert(key.clone(), rank);
                self.queue.insert((rank, key));
            }
        }
        let mut round = Round::new(state, now, seed, PassMode::Normal);
        let most_cost = self.cost_of_a_round.unwrap_or(COST_OF_A_ROUND);
        round.most_decisions = most_cost / COST_OF_A_DECISION;
        let (mut jobs, mut cost) = (Vec::new(), 0);
        while cost < most_cost
            && let Some((_, key)) = self.queue.pop_first()
        {
            self.ranks.remove(&key);
            let Some(entry) = state.entry(&key) else { continue };
            let result = round.pass(entry);
            cost += 1 + entry.allocs.len() + COST_OF_A_DECISION * result.decisions.len();
            self.remember(&key, &result);
            if !result.decisions.is_empty() {
                jobs.push((key, result.decisions));
            }
        }
        (!jobs.is_empty()).then_some(Command::Decide { based_on: state.index(), jobs })
    }

    pub fn next_wakeup(&self) -> Option<Time> {
        match self.queue.is_empty() {
            true => self.wakeups_by_time.first().map(|(at, _)| *at),
            false => Some(self.seen_time),
        }
    }

    fn forget(&mut self, key: &JobKey) {
        if let Some(at) = self.wakeups.remove(key) {
            self.wakeups_by_time.remove(&(at, key.clone()));
        }
        if let Some(rank) = self.ranks.remove(key) {
            self.queue.remove(&(rank, key.clone()));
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
