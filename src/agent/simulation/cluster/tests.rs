//! The simulation's tests: that histories keep the invariants, that they repeat, and that a fault
//! which is put back is found.

use std::collections::BTreeMap;
use std::ops::Range;

use super::history::Action::{self, *};
use super::history::{ACTIONS, History};
use super::planted::Fault;
use super::report::Check;
use super::seed_process::{play, play_if_asked};
use crate::testing::seeds;

const QUICK_SEEDS: Range<u64> = 0..5;
/// Each of these has once found a fault that the quick seeds miss.
const RARE_SEEDS: [u64; 3] = [194, 1682, 5826];
/// A planted fault must show within these seeds. The first is nearly always enough.
const SEEDS_TO_FIND_A_FAULT: Range<u64> = 0..8;
const SEEDS_LISTED_PER_CHECK: usize = 12;

#[test]
fn every_cluster_keeps_the_invariants() {
    play_if_asked();
    let usual = || QUICK_SEEDS.chain(RARE_SEEDS).collect();
    let all: Vec<_> = seeds::asked_for().map_or_else(usual, Iterator::collect);
    let violation_in = |seed| {
        let outcome = play(&History::of(seed), None);
        if all.len() == 1 {
            println!("{}", outcome.trace);
        }
        outcome.violation
    };
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for (seed, violation) in seeds::check_all(&all, violation_in, Option::is_some) {
        if let Some(violation) = violation {
            let line = format!("\n  {seed}: {:.300}", violation.detail);
            failures.entry(violation.check).or_default().push(line);
        }
    }
    let lists = failures.iter().map(|(check, lines)| {
        let first = String::from_iter(lines.iter().take(SEEDS_LISTED_PER_CHECK).cloned());
        format!("{check:?} fails in {} seeds:{first}\n", lines.len())
    });
    assert!(failures.is_empty(), "{}", String::from_iter(lists));
}

#[test]
fn one_seed_gives_the_same_trace_twice() {
    let actions = [EditWeb, RunBatch, Partition, LoseMessages, CutPower, FillDisk];
    let mut history = History::with(1, (3, 1), &actions);
    history.steps.truncate(6);
    let [first, second] = [(); 2].map(|()| play(&history, None).trace);
    assert!(first.contains("the end ["), "{first}");
    let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
    assert_eq!(difference, None);
}

#[test]
fn the_quick_seeds_have_every_action() {
    let steps: Vec<_> = QUICK_SEEDS.flat_map(|seed| History::of(seed).steps).collect();
    let mut missing = ACTIONS.to_vec();
    missing.retain(|action| steps.iter().all(|step| step.action != *action));
    assert_eq!(missing, []);
}

/// Plays histories of only these actions, so that the fault shows soon.
#[track_caller]
fn assert_found(fault: Fault, shape: (usize, usize), actions: &[Action], checks: &[Check]) {
    let mut others = Vec::new();
    for seed in SEEDS_TO_FIND_A_FAULT {
        match play(&History::with(seed, shape, actions), Some(fault)).violation {
            Some(violation) if checks.contains(&violation.check) => return,
            other => others.push(other),
        }
    }
    panic!("{fault:?} is not found: {others:#?}");
}

#[test]
fn it_finds_an_empty_state_file_that_is_taken_for_an_empty_cluster() {
    let checks = [Check::WantedTaskIsLeftAlone, Check::VariablesAreLinearizable];
    assert_found(Fault::EmptyStateFileIsEmptyCluster, (1, 0), &[EmptyStateFile], &checks);
}

#[test]
fn it_finds_a_write_that_is_lost_by_the_vote_of_a_server_with_an_old_log() {
    let checks = [Check::VariablesAreLinearizable];
    assert_found(Fault::ServerWithOldLogVotes, (3, 0), &[OutdateStateFile], &checks);
}

#[test]
fn it_finds_a_drained_singleton_that_runs_twice() {
    assert_found(
        Fault::ReplacementIgnoresOtherNodes,
        (1, 1),
        &[Drain],
        &[Check::SlotHasOneProcess],
    );
}

#[test]
fn it_finds_a_second_writer_of_a_volume() {
    assert_found(Fault::WritersAreNotCounted, (1, 1), &[EditStore], &[Check::VolumeHasOneWriter]);
}

#[test]
fn it_finds_sticky_data_that_is_collected() {
    let checks = [Check::StickyDataIsKept, Check::StickyDataIsHandedOn];
    assert_found(Fault::CollectionDeletesStickyData, (1, 1), &[Drain, CollectGarbage], &checks);
}

#[test]
fn it_finds_a_task_that_an_empty_record_doubles() {
    let checks = [Check::SlotHasOneProcess];
    assert_found(Fault::EmptyRecordIsNoRecord, (1, 0), &[EmptyAllocRecords], &checks);
}

#[test]
fn it_finds_a_periodic_job_that_a_clock_jump_stalls() {
    let (actions, checks) = ([SchedulePeriodic, JumpClock], [Check::ReachesDeclaredState]);
    assert_found(Fault::ScheduleWaitsForFutureTurn, (1, 0), &actions, &checks);
}
