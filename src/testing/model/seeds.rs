//! Plays the history of a seed, and turns a failing one into a short history with a trace.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use super::checker::{Check, Findings, Violation};
use super::shrink::shrink;
use super::step::Step;
use super::{generate, trace, world};
use crate::testing::seeds::check_all;

const SEEDS_LISTED_PER_CHECK: usize = 12;

fn play(seed: u64, steps: &[Step]) -> Findings {
    catch_unwind(|| world::play(seed, steps)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().map(|it| (*it).to_owned());
        let detail = text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default();
        let violation = Some(Violation { check: Check::NeverPanicsOrHangs, detail });
        Findings { violation, ..Findings::default() }
    })
}

pub fn check(seed: u64) -> Findings {
    play(seed, &generate::history(seed))
}

pub fn trace_of(seed: u64) -> String {
    trace::of(|| check(seed)).1
}

/// The shortest history that fails the same check as this seed does, with all that happened in it.
pub fn explain(seed: u64, check: Check) -> String {
    let fails = |steps: &[Step]| play(seed, steps).violation.is_some_and(|it| it.check == check);
    let mut steps = generate::history(seed);
    let played = play(seed, &steps).counts.get(&Check::NeverPanicsOrHangs).copied();
    steps.truncate(played.map_or(usize::MAX, |count| count as usize));
    let steps = shrink(steps, fails);
    let (findings, trace) = trace::of(|| play(seed, &steps));
    let violation = findings.violation.map(|it| it.to_string()).unwrap_or_default();
    format!("seed {seed}, shrunk to {} steps:\n{trace}\n{violation}\n", steps.len())
}

#[derive(Default)]
pub struct Survey {
    pub findings: Findings,
    pub failing_seeds: BTreeMap<Check, Vec<(u64, String)>>,
}

impl Survey {
    pub fn of(seeds: &[u64]) -> Self {
        let mut survey = Self::default();
        for (seed, findings) in check_all(seeds, check, |it| it.violation.is_some()) {
            if let Some(violation) = &findings.violation {
                let failing = survey.failing_seeds.entry(violation.check).or_default();
                failing.push((seed, violation.detail.clone()));
            }
            survey.findings.add(findings);
        }
        survey
    }

    /// One shrunk history for each check that failed, and then the seeds.
    pub fn failures(&self) -> String {
        let histories = self.failing_seeds.iter().map(|(check, seeds)| explain(seeds[0].0, *check));
        let lists = self.failing_seeds.iter().map(|(check, seeds)| {
            let first = seeds.iter().take(SEEDS_LISTED_PER_CHECK);
            let lines =
                String::from_iter(first.map(|(seed, why)| format!("\n  {seed}: {why:.200}")));
            format!("invariant {}, {check:?}, in {} seeds:{lines}", check.invariant(), seeds.len())
        });
        Vec::from_iter(histories.chain(lists)).join("\n")
    }

    pub fn counts(&self) -> String {
        let line =
            |(check, count): (&Check, _)| format!("{:>2} {check:?}: {count}", check.invariant());
        Vec::from_iter(self.findings.counts.iter().map(line)).join("\n")
    }
}
