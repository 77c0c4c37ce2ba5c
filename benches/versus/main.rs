//! The embedded agent beside a durable Nomad agent, on the same job files in the same run.
//!
//! `cargo bench --bench versus`, as root, with `nomad` on `PATH`. `TRUEUP_BENCH_TRIALS` sets the
//! number of trials, and words after `--` pick the rows whose names have them.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

#[path = "../../tests/support/jobs.rs"]
mod jobs;
#[path = "../../tests/support/nomad.rs"]
mod real_nomad;
#[path = "../../tests/support/mod.rs"]
mod support;

mod side;
mod work;

use side::Side;

/// One figure from one side, in the row's unit.
type Measure = fn(&Side) -> f64;

/// Name, unit, how many times less than Nomad's the target is, and the work.
const ROWS: [(&str, &str, f64, Measure); 10] = [
    ("Idle agent (PSS)", "MiB", 2.0, Side::memory_mib),
    ("Empty data folder to first task (Nomad: to first write)", "ms", 8.0, work::cold_start),
    ("Apply 1 task", "ms", 20.0, |side| work::apply(side, 1)),
    ("Plan 200 changed jobs", "ms", 4.0, work::plan),
    ("Killed task to its restart", "ms", 5.0, work::restart),
    ("Roll 10, one at a time", "ms", 30.0, work::roll),
    ("Memory (PSS) for each of 50 tasks", "MiB", 30.0, work::memory_per_task),
    ("Idle CPU with 50 tasks", "% of a core", 20.0, work::idle_cpu),
    ("Apply count 100", "ms", 25.0, |side| work::apply(side, 100)),
    ("500 batch allocations", "ms", 20.0, work::batch),
];

/// The median, and it with its range in words.
fn summarize(mut figures: Vec<f64>) -> (f64, String) {
    figures.sort_by(f64::total_cmp);
    let (median, least, most) =
        (figures[figures.len() / 2], figures[0], figures[figures.len() - 1]);
    let digits = if median < 10.0 { 2 } else { 0 };
    (median, format!("{median:.digits$} ({least:.digits$} to {most:.digits$})"))
}

fn main() {
    let trials = std::env::var("TRUEUP_BENCH_TRIALS").map_or(3, |count| count.parse().unwrap());
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let sides = [Side::nomad(), Side::trueup()];
    println!("| Work | Unit | Nomad | trueup | Ratio | Target |\n|---|---|---|---|---|---|");
    for (name, unit, target, measure) in ROWS {
        if !words.is_empty() && !words.iter().any(|word| name.contains(word)) {
            continue;
        }
        let [(theirs, nomad), (ours, trueup)] =
            sides.each_ref().map(|side| summarize((0..trials).map(|_| measure(side)).collect()));
        let ratio =
            if ours > 0.0 { format!("{:.1}", theirs / ours) } else { "no time counted".to_owned() };
        let verdict = if theirs >= ours * target { "met" } else { "**missed**" };
        println!("| {name} | {unit} | {nomad} | {trueup} | {ratio} | {target}, {verdict} |");
    }
}
