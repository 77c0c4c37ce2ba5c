//! Trials, their medians and ranges, and Markdown tables of them.

use std::fmt;
use std::time::Instant;

pub const MOST_GROWTH: f64 = 12.0;

/// One measure's results, sorted.
pub struct Figures(Vec<f64>);

impl Figures {
    pub fn new(mut results: Vec<f64>) -> Self {
        results.sort_by(f64::total_cmp);
        Self(results)
    }

    /// Each trial takes all the measures, so that a busy moment does not fall on one alone.
    pub fn in_turns<const N: usize>(mut trial: impl FnMut() -> [f64; N]) -> [Self; N] {
        let count = std::env::var("TRUEUP_BENCH_TRIALS").map_or(3, |count| count.parse().unwrap());
        let trials: Vec<_> = (0..count).map(|_| trial()).collect();
        std::array::from_fn(|nth| Self::new(trials.iter().map(|results| results[nth]).collect()))
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (median, least, most) = (self.median(), self.0[0], self.0[self.0.len() - 1]);
        let digits = if median < 10.0 { 2 } else { 0 };
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Whether the command line picks this row. Without words it picks all.
pub fn is_wanted(name: &str) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

pub fn heading(titles: &[&str]) {
    println!("\n| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

pub fn verdict(target: f64, holds: bool) -> String {
    format!("{target}, {}", if holds { "met" } else { "**missed**" })
}

/// A row for a figure that may be at most so many times another.
pub fn compare(name: &str, [base, figures]: [Figures; 2], most: f64) {
    let ratio = figures.median() / base.median();
    println!("| {name} | {base} | {figures} | {ratio:.2} | {} |", verdict(most, ratio <= most));
}
