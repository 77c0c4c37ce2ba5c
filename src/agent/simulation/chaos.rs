//! Runs seeded random histories of edits and faults. After each, the cluster must reach the
//! declared state and then stay idle.
//!
//! `TRUEUP_SEEDS=0..10000 cargo test --lib chaos` runs a range, and `TRUEUP_SEEDS=7..8` replays
//! one seed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::jobs::{self, JOB_NAMES};
use super::world::{World, key};
use crate::agent::control::state::{Command, Decision, Drain, Retention, State};
use crate::model::{AllocId, ClientStatus, DeploymentStatus, Job, JobKey, JobKind, Nanos, NodeId};

const QUICK_SEEDS: Range<u64> = 0..40;
/// Each of these seeds has found a bug that the quick ones miss.
const HARD_SEEDS: [u64; 4] = [325, 1474, 2264, 2944];
const FAULTS: usize = 40;
/// This many rounds are enough to add a node for each copy and each canary of the largest job.
const REPAIRS: usize = 14;

impl World {
    fn run_history(&mut self) {
        self.retention =
            Retention { max_age: Nanos::from_mins(5), ended_allocs_per_node: self.rng.usize(..4) };
        for number in 0..self.rng.usize(1..5) {
            self.add_node(jobs::node(&format!("node-{number}")));
        }
        self.injects_faults = true;
        for _ in 0..FAULTS {
            self.inject_fault();
            // Some faults come together, before the scheduler has seen the first.
            if self.rng.u8(..4) > 0 {
                let span = Nanos::from_millis(1 << self.rng.u8(..16));
                self.run_for(span);
            }
        }
        self.repair();
        self.check_declared_state();
        self.check_idle();
    }

    fn any_node(&mut self) -> NodeId {
        self.rng.choice(self.sim_nodes.keys()).unwrap().clone()
    }

    fn any_live_alloc(&mut self) -> AllocId {
        let live: Vec<_> =
            self.state.allocs().filter(|it| it.is_live()).map(|it| it.id.clone()).collect();
        self.rng.choice(live).unwrap_or_default()
    }

    fn inject_fault(&mut self) {
        let (name, kind) = self.rng.choice(JOB_NAMES).unwrap();
        let (node, alloc, now) = (self.any_node(), self.any_live_alloc(), self.now);
        match self.rng.u8(..24) {
            0..8 => {
                let job = jobs::random(name, kind, &mut self.rng).build();
                self.register(job, false);
            }
            8 | 9 => self.edit_in_place(name),
            10 => {
                let purge = self.rng.bool();
                self.deregister(key(name), purge);
            }
            11 | 12 => drop(JOB_NAMES.map(|(name, _)| self.promote(&key(name)))),
            13 | 14 => {
                let sim_allocs =
                    self.sim_nodes.values_mut().filter_map(|it| it.sim_allocs.get_mut(&alloc));
                sim_allocs.for_each(|sim_alloc| sim_alloc.crash(now));
            }
            15 => self.disconnect(&node),
            16 | 17 => self.reconnect(&node),
            18 => {
                self.sim_nodes.get_mut(&node).unwrap().restart(self.rng.bool(), now, &mut self.rng)
            }
            19 => self.change_leader(),
            20 => {
                let within = self.rng.bool().then(|| Nanos::from_secs(self.rng.i64(0..60)));
                let drain = Drain::new(within, now, self.rng.bool());
                let drain = (!self.state.node(&node).unwrap().drain).then_some(drain);
                self.write(Command::SetNodeDrain { node, drain }).unwrap();
            }
            21 => drop(self.write(Retention::everything(&self.state))),
            22 => {
                let eval = self.eval_id();
                let command = match self.rng.bool() {
                    true => Command::StopAlloc { alloc, eval },
                    false => Command::ForceReschedule { job: key(name), eval },
                };
                let _ = self.write(command);
            }
            _ => self.add_node(jobs::node(&format!("node-{}", self.sim_nodes.len()))),
        }
    }

    fn edit_in_place(&mut self, name: &str) {
        let Some(mut job) = self.declared.get(&key(name)).cloned() else { return };
        job.priority = Some(job.priority() % 100 + 1);
        if !job.kind().is_system() && !job.is_launcher() {
            job.task_groups[0].count = Some(self.rng.i64(0..5));
        }
        self.register(job, false);
    }

    /// Stops injecting faults, and does only what an operator would have to do: fixes broken jobs,
    /// retries what has failed, promotes canaries, and adds nodes for what does not fit.
    fn repair(&mut self) {
        self.injects_faults = false;
        for node in self.sim_nodes.keys().cloned().collect::<Vec<_>>() {
            self.reconnect(&node);
            self.write(Command::SetNodeDrain { node, drain: None }).unwrap();
        }
        self.deregister(key("nightly"), false);
        for mut job in self.declared.clone().into_values() {
            let does = job.task_groups[0].tasks[0].env.get_mut("DOES").unwrap();
            if matches!(&**does, "crash" | "name no image") {
                "work".clone_into(does);
                self.register(job, false);
            }
        }
        for round in 0..REPAIRS {
            let was_blocked = self.watch_for_blocked_jobs();
            let mut is_done = true;
            for (key, job) in self.declared.clone() {
                let lacks_room =
                    self.state.job(&key).is_some_and(|it| it.blocked_evaluation().is_some());
                let failed_for_room = was_blocked.contains(&key) && self.has_failed(&job);
                if (lacks_room || failed_for_room) && job.kind().is_system() {
                    // A system job runs on every node, so more nodes would not help.
                    self.deregister(key, false);
                } else if lacks_room {
                    self.add_node(jobs::node(&format!("spare-{round}-{}", key.id)));
                } else if self.has_failed(&job) {
                    // A rollout that failed for lack of room is no longer blocked.
                    self.add_node(jobs::node(&format!("spare-{round}-{}", key.id)));
                    self.register(job, true);
                } else if !self.promote(&key) && !self.is_in_progress(&job) {
                    continue;
                }
                is_done = false;
            }
            if is_done {
                return self.run_for(Nanos::from_mins(3));
            }
        }
        panic!("the cluster does not recover");
    }

    /// Runs for three minutes and returns the jobs that were blocked during that time. Looking only
    /// at the end would miss a rollout that has failed meanwhile.
    fn watch_for_blocked_jobs(&mut self) -> BTreeSet<JobKey> {
        let mut blocked = BTreeSet::new();
        for _ in 0..6 {
            self.run_for(Nanos::from_secs(30));
            let now = self.state.jobs().filter(|(_, entry)| entry.blocked_evaluation().is_some());
            blocked.extend(now.map(|(key, _)| key.clone()));
        }
        blocked
    }

    fn has_failed(&self, job: &Job) -> bool {
        let Some(entry) = self.state.job(&job.key()) else { return false };
        let mut submitted = job.clone();
        self.alter_job.iter().for_each(|alter| alter(&mut submitted));
        let has_failed_permanently = job.kind() == JobKind::System
            && entry
                .terminations
                .values()
                .any(|termination| termination.status != ClientStatus::Lost);
        *entry.current.job != submitted
            || has_failed_permanently
            || entry.deployment().is_some_and(|it| it.status == DeploymentStatus::Failed)
    }

    fn is_in_progress(&self, job: &Job) -> bool {
        self.state.job(&job.key()).is_some_and(|entry| {
            entry.deployment().is_some_and(|it| it.is_active())
                || (job.kind().is_batch() && entry.finished.is_none())
        })
    }

    fn check_declared_state(&self) {
        let mut expected = 0;
        for (key, job) in self.declared.iter().filter(|(_, job)| !job.kind().is_batch()) {
            let (entry, running) = (self.entry(&key.id), self.running(&key.id));
            let count = match job.kind() {
                JobKind::System => self.sim_nodes.len(),
                _ => job.task_groups[0].count() as usize,
            };
            assert_eq!(running.len(), count, "{key} does not run its count");
            assert!(
                running.iter().all(|it| it.spec_index == entry.current.index),
                "{key} runs an old version"
            );
            expected += count;
        }
        let sim_allocs = self.sim_nodes.values().flat_map(|sim_node| sim_node.sim_allocs.values());
        let running = sim_allocs
            .filter(|it| !it.lifecycle.has_ended() && it.assigned.job.parent_id().is_none());
        assert_eq!(running.count(), expected, "the nodes run something else than what is declared");
    }

    fn check_idle(&mut self) {
        self.run_for(self.retention.max_age + self.retention.max_age);
        assert!(self.state.allocs().all(|alloc| alloc.is_live()), "garbage is never collected");
        let sim_allocs = self.sim_nodes.values().flat_map(|sim_node| sim_node.sim_allocs.keys());
        assert_eq!(sim_allocs.count(), self.state.allocs().count(), "server and nodes disagree");
        let index = self.state.index();
        self.change_leader();
        self.run_for(Nanos::from_hours(48));
        assert_eq!(self.state.index(), index, "a settled cluster still writes");
        assert_eq!(self.step(), None, "a settled cluster still wakes");
    }
}

/// Plays one history, and returns the message of the first check that fails.
fn failure_of(seed: u64, prepare: impl Fn(&mut World)) -> Option<String> {
    let mut world = World::new(seed);
    world.scheduler.cost_of_a_round = (seed % 4 == 3).then_some(20);
    prepare(&mut world);
    let panic = catch_unwind(AssertUnwindSafe(|| world.run_history())).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str);
    Some(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned())
}

#[test]
fn every_history_ends_in_the_declared_state() {
    let usual = Vec::from_iter(QUICK_SEEDS.chain(HARD_SEEDS));
    let seeds = std::env::var("TRUEUP_SEEDS").map_or(usual, |range| {
        let (from, to) = range.split_once("..").expect("TRUEUP_SEEDS is FROM..TO");
        (from.parse().unwrap()..to.parse().unwrap()).collect()
    });
    let is_replay = seeds.len() == 1;
    let failures = seeds.into_iter().filter_map(|seed| {
        let why = failure_of(seed, |world| world.is_traced = is_replay)?;
        Some(format!("TRUEUP_SEEDS={seed}..{} replays: {why:.200}", seed + 1))
    });
    let failures: Vec<_> = failures.take(20).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[track_caller]
fn assert_caught(message: &str, plant: impl Fn(&mut World)) {
    let mut failures = QUICK_SEEDS.filter_map(|seed| failure_of(seed, &plant));
    assert!(failures.any(|why| why.contains(message)), "the checker never says {message:?}");
}

fn decisions(command: &mut Command) -> impl Iterator<Item = &mut Decision> {
    let jobs = if let Command::Decide { jobs, .. } = command { &mut jobs[..] } else { &mut [] };
    jobs.iter_mut().flat_map(|(_, decisions)| decisions)
}

#[test]
fn the_checker_catches_a_replacement_that_does_not_wait_for_its_port() {
    let skip_waits = |_: &State, command: &mut Command| {
        for decision in decisions(command) {
            if let Decision::Place(alloc) = decision {
                alloc.starts_after.clear();
            }
        }
    };
    assert_caught("is given twice", |world| world.alter_decisions = Some(skip_waits));
}

#[test]
fn the_checker_catches_a_rollout_that_takes_one_too_many() {
    let widen = |job: &mut Job| {
        let update = job.task_groups[0].update.as_mut();
        update.into_iter().flat_map(|it| &mut it.max_parallel).for_each(|limit| *limit *= 2);
    };
    assert_caught("exceeds max_parallel", |world| world.alter_job = Some(widen));
}
