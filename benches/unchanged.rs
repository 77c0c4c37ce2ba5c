//! An unchanged pass over 1,000 jobs and over 10,000. `TRUEUP_BENCH_JOBS` sets the smaller count.
#![allow(clippy::print_stdout, clippy::unwrap_used)]

#[path = "../tests/support/jobs.rs"]
mod jobs;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::{BINARY, Sandbox};

const PASSES: usize = 7;
const GROWTH_LIMIT: f64 = 12.0;

fn run(sandbox: &Sandbox, command: &[&str]) -> Duration {
    let started = Instant::now();
    let output = sandbox.program(BINARY).args(command).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    started.elapsed()
}

fn applied(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    (0..count).for_each(|number| {
        sandbox.put(jobs::service(&format!("job-{number}"), "1").group("count = 0"))
    });
    println!("{count:>6} jobs: first apply {:.1?}", run(&sandbox, &["apply"]));
    sandbox
}

fn main() {
    let small = std::env::var("TRUEUP_BENCH_JOBS").map_or(1000, |count| count.parse().unwrap());
    let mut sizes = [small, 10 * small].map(|count| (count, applied(count), Vec::new()));
    // In turns, so that both meet the same load on the machine.
    for _ in 0..PASSES {
        sizes.iter_mut().for_each(|(_, sandbox, times)| times.push(run(sandbox, &["reconcile"])));
    }
    let [few, many] = sizes.map(|(count, _, mut times)| {
        times.sort();
        println!(
            "{count:>6} jobs: unchanged pass {:.0?} ({:.0?} to {:.0?})",
            times[PASSES / 2],
            times[0],
            times[PASSES - 1]
        );
        times[PASSES / 2].as_secs_f64()
    });
    println!(
        "ten times the jobs take {:.1} times as long; the limit is {GROWTH_LIMIT}",
        many / few
    );
    assert!(many / few <= GROWTH_LIMIT);
}
