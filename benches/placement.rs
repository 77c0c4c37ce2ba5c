//! Measures placement alone, on the real server with simulated nodes that run nothing.
//!
//! Run it with `cargo bench --bench placement`. It needs 8 GiB of memory. The word `changes` or
//! `million` after `--` picks one table.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::process::{Command, ExitCode};

use serde_json::json;
use trueup::testing::figures::{Figures, Report, is_wanted};
use trueup::testing::placement::{self, Costs};

/// One change should cost the same at any size, but for deeper trees and colder caches.
const MOST_FOR_ONE: f64 = 1.5;
const MOST_FOR_TEN_TIMES: f64 = 11.0;

/// Measures in a process of its own, so that the peak memory is of this size alone.
fn measure_apart(size: [usize; 2]) -> Costs {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.env("TRUEUP_BENCH_SIZE", json!(size).to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn changes(report: &mut Report) {
    let [change, large_change, reported, large_reported] = Figures::in_turns(|| {
        let [small, large] = [[500, 10_000], [5_000, 100_000]].map(measure_apart);
        [small.change, large.change, small.report, large.report]
    });
    report.heading(&[
        "Among nodes of 20 allocations",
        "500 nodes",
        "5,000 nodes",
        "Ratio",
        "At most",
    ]);
    report.compare("One new job (ms)", [change, large_change], MOST_FOR_ONE);
    report.compare("One node's report (ms)", [reported, large_reported], MOST_FOR_ONE);
}

fn million(report: &mut Report) {
    let mut figures = Figures::in_turns::<8>(|| {
        let [few, many] = [[5_000, 100_000], [50_000, 1_000_000]].map(measure_apart);
        let [few, many] = [few, many].map(|it| [it.placing, it.peak_mib, it.snapshot, it.restart]);
        std::array::from_fn(|nth| [few, many][nth % 2][nth / 2])
    })
    .into_iter();
    report.heading(&[
        "With a node for each 20 allocations",
        "100,000 allocations",
        "1,000,000",
        "Ratio",
        "At most",
    ]);
    for name in ["Place them (ms)", "Peak memory (MiB)", "A snapshot (ms)", "A restart (ms)"] {
        report.compare(name, [(); 2].map(|()| figures.next().unwrap()), MOST_FOR_TEN_TIMES);
    }
}

fn main() -> ExitCode {
    if let Ok(size) = std::env::var("TRUEUP_BENCH_SIZE") {
        let [nodes, allocations] = serde_json::from_str(&size).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        println!("{}", json!(runtime.block_on(placement::measure(nodes, allocations))));
        runtime.shutdown_background();
        return ExitCode::SUCCESS;
    }
    let mut report = Report::default();
    if is_wanted("changes") {
        changes(&mut report);
    }
    if is_wanted("million") {
        million(&mut report);
    }
    report.exit_code()
}
