//! Measures placement alone, on the real server with simulated nodes that run nothing.
//!
//! Run it with `cargo bench --bench placement`.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::process::{Command, ExitCode};

use serde_json::json;
use trueup::testing::figures::{Figures, Limit, MOST_GROWTH, Report};
use trueup::testing::placement;

/// One change should cost the same at any size, but for deeper trees and colder caches.
const MOST_FOR_ONE: Limit = Limit::Target(1.5);

/// Measures in a process of its own, so that the peak memory is of this size alone.
fn measure_apart(size: [usize; 2]) -> [f64; 4] {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.env("TRUEUP_BENCH_SIZE", json!(size).to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn main() -> ExitCode {
    if let Ok(size) = std::env::var("TRUEUP_BENCH_SIZE") {
        let [nodes, allocations] = serde_json::from_str(&size).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        println!("{}", json!(runtime.block_on(placement::measure(nodes, allocations))));
        return ExitCode::SUCCESS;
    }
    let [few_time, many_time, few_memory, many_memory, changes @ .., small_report, large_report] =
        Figures::in_turns(|| {
            let [small, few, many] =
                [[500, 10_000], [5_000, 10_000], [5_000, 100_000]].map(measure_apart);
            [few[0], many[0], few[1], many[1], small[2], many[2], small[3], many[3]]
        });
    let mut report = Report::default();
    report.heading(&["Placement only", "Once", "Ten times", "Ratio", "At most"]);
    let placing = "Place 10,000 and 100,000 allocations on 5,000 nodes";
    report.compare(&format!("{placing} (ms)"), [few_time, many_time], Limit::Target(MOST_GROWTH));
    report.compare(
        &format!("{placing} (MiB)"),
        [few_memory, many_memory],
        Limit::Target(MOST_GROWTH),
    );
    let among = "among 500 and 5,000 nodes of 20 allocations (ms)";
    report.compare(&format!("One new job {among}"), changes, MOST_FOR_ONE);
    report.compare(
        &format!("One node's report {among}"),
        [small_report, large_report],
        MOST_FOR_ONE,
    );
    report.exit_code()
}
