//! Trials, their medians and ranges, and Markdown tables of them.

use std::fmt;
use std::process::ExitCode;
use std::time::Instant;

/// Ten times the work may cost at most this many times as much.
pub const MOST_GROWTH: f64 = 12.0;

/// One measure's results, sorted.
pub struct Figures(Vec<f64>);

impl Figures {
    pub fn new(mut results: Vec<f64>) -> Self {
        results.sort_by(f64::total_cmp);
        Self(results)
    }

    /// Runs the trials. Each takes all the measures, so that a busy moment does not slow only one
    /// of them.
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

/// Returns how many milliseconds the work takes.
pub fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Tells whether the command line picks this row. Without any words, it picks every row.
pub fn is_wanted(name: &str) -> bool {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

/// The bound that a ratio is compared with.
#[derive(Clone, Copy)]
pub enum Limit {
    /// Missing it fails the benchmark.
    Target(f64),
    /// Missing it is reported, and fails nothing.
    Aim(f64),
}

impl Limit {
    pub fn value(self) -> f64 {
        let (Self::Target(value) | Self::Aim(value)) = self;
        value
    }
}

/// Prints a benchmark's tables, and remembers which targets were missed.
#[derive(Default)]
pub struct Report {
    rows: usize,
    missed: Vec<String>,
}

impl Report {
    /// Begins a table.
    pub fn heading(&self, titles: &[&str]) {
        println!("\n| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
    }

    /// Prints a row whose last cell says whether the limit was met.
    pub fn row(&mut self, name: &str, cells: &str, limit: Limit, is_met: bool) {
        let kind = if matches!(limit, Limit::Aim(_)) { " (an aim)" } else { "" };
        let result = if is_met { "met" } else { "**missed**" };
        println!("| {name} | {cells} | {}{kind}, {result} |", limit.value());
        self.rows += 1;
        if !is_met && matches!(limit, Limit::Target(_)) {
            self.missed.push(name.to_owned());
        }
    }

    /// Prints a row for a figure that may be at most `most` times its base.
    pub fn compare(&mut self, name: &str, [base, figures]: [Figures; 2], most: Limit) {
        let ratio = figures.median() / base.median();
        self.row(name, &format!("{base} | {figures} | {ratio:.2}"), most, ratio <= most.value());
    }

    /// The benchmark fails if it missed a target, or measured nothing.
    #[must_use]
    pub fn exit_code(self) -> ExitCode {
        self.missed.iter().for_each(|name| eprintln!("missed the target: {name}"));
        if self.rows == 0 {
            eprintln!("no row matches the words on the command line");
        }
        ExitCode::from(u8::from(self.rows == 0 || !self.missed.is_empty()))
    }
}
