//! The model's tests: every history keeps the invariants, the histories reach every check, and the
//! checker finds faults that are put back.

use std::ops::Range;

use super::checker::Check;
use super::seeds::{self, Survey};
use super::{generate, previews};
use crate::gitops::plan::Fault;
use crate::testing::seeds::asked_for;

const QUICK_SEEDS: Range<u64> = 0..200;
const QUICK_PREVIEW_SEEDS: Range<u64> = previews::FIRST_SEED..previews::FIRST_SEED + 40;

#[test]
fn every_history_keeps_the_invariants() {
    let asked_for = asked_for();
    let all = asked_for
        .clone()
        .map_or_else(|| QUICK_SEEDS.chain(QUICK_PREVIEW_SEEDS).collect(), Vec::from_iter);
    let survey = Survey::of(&all);
    assert!(survey.failing_seeds.is_empty(), "\n{}", survey.failures());
    match all[..] {
        [seed] => println!("{}", seeds::trace_of(seed)),
        _ => println!("{}", survey.counts()),
    }
    if asked_for.is_none() {
        let mut unreached = Check::ALL.to_vec();
        unreached.retain(|check| !survey.findings.counts.contains_key(check));
        assert_eq!(unreached, [], "no history has made these checks");
    }
}

/// Rare histories that have failed before. A change to the generator gives these seeds other ones.
#[test]
fn rare_histories_keep_the_invariants() {
    let seeds = [
        510, 865, 2725, 3370, 4654, 8735, 9095, 11427, 12155, 15432, 16490, 17681, 17984, 20537,
        21417, 22175, 24562, 25621, 26597, 31885, 35841, 39471, 45616, 48721, 65635, 72893, 82179,
        88863, 92613, 93123, 1000557, 1000623,
    ];
    let survey = Survey::of(&seeds);
    assert!(survey.failing_seeds.is_empty(), "\n{}", survey.failures());
}

#[test]
fn the_quick_seeds_have_every_kind_of_step() {
    let text = format!("{:?}", Vec::from_iter(QUICK_SEEDS.map(generate::history)));
    let words = std::collections::BTreeSet::from_iter(text.split(|it: char| !it.is_alphabetic()));
    let kinds = "Race Watch Compare FollowRemedies Wait Mend Shop Blog \
        Commit Revert Branch Merge Force Back \
        Write Delete Rename Move After Prune SelfHeal Exclude MaxPrune Freeze UnreadFolder \
        Crashes Unplaceable Rejected Room Port AutoRevert Sensitive Template \
        WebSecret CommonSecret NamedSecret Data Volume Space Pool InPool Policy Disk Flags \
        Put Stop Start Purge Die Registry Database CollectGarbage NewerRecord \
        Apply Reconcile Destroy Plan Status Suspend Resume Rollback RunJob RollbackSource ResumeSource File Staging \
        Adopt AdoptFrom Retry ForcePrune AllowOlder IgnoreWindows Detach NoKey ShallowClone \
        CrashBefore CrashAfter LoseRequest LoseReply Interrupt Stall Jitter";
    let missing = Vec::from_iter(kinds.split_whitespace().filter(|kind| !words.contains(kind)));
    assert_eq!(missing, [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    let has_race = |seed: &u64| {
        let text = format!("{:?}", generate::history(*seed));
        text.contains("Race") && text.contains("Watch")
    };
    let seeds = Vec::from_iter(QUICK_SEEDS.filter(has_race).take(4));
    assert_eq!(seeds.len(), 4);
    for seed in seeds {
        assert_eq!(seeds::trace_of(seed), seeds::trace_of(seed), "seed {seed}");
    }
}

/// The search begins at `hint`, a seed that has found the fault before, so that it is short.
fn assert_is_found(fault: Fault, invariant: u8, hint: u64) {
    let violation = |seed| seeds::check(seed).violation;
    let search = move || {
        fault.plant();
        let mut seeds = (hint..QUICK_SEEDS.end).chain(QUICK_SEEDS.start..hint);
        seeds.find(|seed| violation(*seed).is_some_and(|it| it.check.invariant() == invariant))
    };
    let seed = std::thread::spawn(search).join().unwrap().expect("no quick seed finds the fault");
    println!("seed {seed} finds {fault:?}");
    assert_eq!(violation(seed), None, "seed {seed} fails without the fault too");
}

#[test]
fn it_finds_a_refused_plan_that_still_creates() {
    assert_is_found(Fault::RefusedPlanStillCreates, 1, 7);
}

#[test]
fn it_finds_a_removal_that_ignores_its_successor() {
    assert_is_found(Fault::RemovalIgnoresSuccessor, 3, 2);
}

#[test]
fn it_finds_an_order_that_is_not_transitive() {
    assert_is_found(Fault::AfterIsNotTransitive, 4, 35);
}

#[test]
fn it_finds_an_unseen_batch_job_that_runs_again() {
    assert_is_found(Fault::UnseenBatchJobRunsAgain, 5, 10);
}

#[test]
fn it_finds_an_unchanged_commit_that_is_not_recorded() {
    assert_is_found(Fault::UnchangedCommitIsNotRecorded, 6, 7);
}
