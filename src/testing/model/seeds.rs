//! Runs ranges of seeds on every core, and turns a failing one into a short history with a trace.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::checker::{Check, Findings, Violation};
use super::shrink::shrink;
use super::step::Step;
use super::{generate, trace, world};

const SEEDS_PER_PROGRESS_LINE: usize = 1000;
const SEEDS_LISTED_PER_CHECK: usize = 12;

/// The range that `TRUEUP_SEEDS` names, as in `0..1000`.
pub fn asked_for() -> Option<Range<u64>> {
    let text = std::env::var("TRUEUP_SEEDS").ok()?;
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.expect("TRUEUP_SEEDS is a range, such as 0..1000"))
}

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
    /// It goes on after a failure. Progress is written past the test harness, which would hold it
    /// back.
    pub fn of(seeds: &[u64]) -> Self {
        let (next, survey, start) =
            (AtomicUsize::new(0), Mutex::new(Self::default()), Instant::now());
        let work = || loop {
            let nth = next.fetch_add(1, Ordering::Relaxed);
            let Some(&seed) = seeds.get(nth) else { return };
            let findings = check(seed);
            let mut survey = survey.lock();
            if let Some(violation) = &findings.violation {
                survey
                    .failing_seeds
                    .entry(violation.check)
                    .or_default()
                    .push((seed, violation.detail.clone()));
            }
            survey.findings.add(findings);
            if (nth + 1) % SEEDS_PER_PROGRESS_LINE == 0 {
                let (done, failed) = (nth + 1, survey.failing_seeds.values().flatten().count());
                let line = format!(
                    "{done} of {} seeds in {:.0?}, {failed} failed",
                    seeds.len(),
                    start.elapsed()
                );
                let _ = writeln!(std::io::stderr(), "{line}");
            }
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
        let mut survey = survey.into_inner();
        survey.failing_seeds.values_mut().for_each(|seeds| seeds.sort());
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
