//! Runs ranges of seeds on every core, for the tests that play seeded histories.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

const SEEDS_PER_PROGRESS_LINE: usize = 1000;

/// The range that `TRUEUP_SEEDS` names, as in `0..1000`.
pub fn asked_for() -> Option<Range<u64>> {
    let text = std::env::var("TRUEUP_SEEDS").ok()?;
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    Some(range.expect("TRUEUP_SEEDS is a range, such as 0..1000"))
}

/// Returns the result of each seed, and goes on after a failure. Progress is written past the test
/// harness, which would hold it back.
pub fn check_all<T: Send>(
    seeds: &[u64],
    check: impl Fn(u64) -> T + Sync,
    has_failed: fn(&T) -> bool,
) -> BTreeMap<u64, T> {
    let (next, results, start) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()), Instant::now());
    let work = || {
        while let Some(&seed) = seeds.get(next.fetch_add(1, Ordering::Relaxed)) {
            let result = check(seed);
            let mut results = results.lock();
            results.insert(seed, result);
            if results.len() % SEEDS_PER_PROGRESS_LINE == 0 {
                let failed = results.values().filter(|it| has_failed(it)).count();
                let (done, all, time) = (results.len(), seeds.len(), start.elapsed());
                let line = format!("{done} of {all} seeds in {time:.0?}, {failed} failed");
                let _ = writeln!(std::io::stderr(), "{line}");
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    results.into_inner()
}
