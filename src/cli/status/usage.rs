//! What running tasks use, against what they were given, and how that has moved.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use console::style;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::TaskUsage;
use crate::api::client::Client;
use crate::cli::output::{inert, table};
use crate::model::{Allocation, TaskPhase};

/// An engine takes a second for each of the two samples that a rate needs.
const PATIENCE: Duration = Duration::from_secs(5);
/// A look that follows sooner, because something changed, adds no point to a graph.
const POINT_EVERY: Duration = Duration::from_millis(900);
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Of a row without its two graphs.
const FIGURES_WIDTH: usize = 56;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Amount {
    mhz: f64,
    bytes: u64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { mhz: self.mhz + other.mhz, bytes: self.bytes + other.bytes }
    }
}

#[derive(Clone)]
pub struct Reading {
    given: Amount,
    /// The error says why it is unknown.
    used: Result<Amount, String>,
}

impl Reading {
    /// A sum is known only if each part is.
    pub fn add(&mut self, other: Self) {
        self.given = self.given + other.given;
        self.used = self.used.clone().and_then(|used| Ok(used + other.used?));
    }

    pub fn json(&self) -> Value {
        let used = self.used.as_ref().ok();
        json!({
            "cpu_mhz": used.map(|it| it.mhz.round() as u64),
            "cpu_limit_mhz": self.given.mhz as u64,
            "memory_bytes": used.map(|it| it.bytes),
            "memory_limit_bytes": self.given.bytes,
            "unknown": self.used.as_ref().err(),
        })
    }
}

/// A reading for each running task, in the order of `allocs`.
pub async fn measure<'a>(
    client: &Client,
    allocs: impl IntoIterator<Item = &'a Allocation>,
) -> Vec<(&'a Allocation, &'a str, Reading)> {
    let measure_one = async |alloc: &'a Allocation| {
        let tasks = alloc.task_states.iter().filter(|(_, task)| task.state == TaskPhase::Running);
        if alloc.has_ended() || tasks.clone().next().is_none() {
            return Vec::new();
        }
        let usage = match tokio::time::timeout(PATIENCE, client.usage(alloc)).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err(format!("its node gave no figures within {PATIENCE:?}")),
        };
        let resources = client.resources(alloc).await.unwrap_or_default();
        let reading = |name: &String| {
            let given = resources.tasks.get(name).cloned().unwrap_or_default();
            let megabytes = given.memory.memory_mb.max(given.memory.memory_max_mb);
            Reading {
                given: Amount { mhz: given.cpu.cpu_shares as f64, bytes: megabytes << 20 },
                used: usage.as_ref().map_err(Clone::clone).and_then(|it| used(it.tasks.get(name))),
            }
        };
        tasks.map(|(name, _)| (alloc, name.as_str(), reading(name))).collect()
    };
    join_all(allocs.into_iter().map(measure_one)).await.into_iter().flatten().collect()
}

fn used(task: Option<&TaskUsage>) -> Result<Amount, String> {
    let Some(usage) = task.and_then(|task| task.resource_usage.as_ref()) else {
        let why = task.and_then(|task| task.unknown.clone());
        return Err(why.unwrap_or_else(|| "its node has no figures for it".into()));
    };
    // A process holds some memory, so these are the zeros of a Nomad that does not measure.
    let memory = [usage.memory_stats.rss, usage.memory_stats.usage].into_iter().find(|&it| it > 0);
    let zeros = "its node reports only zeros; Nomad needs cgroups and publish_allocation_metrics";
    Ok(Amount { mhz: usage.cpu_stats.total_ticks, bytes: memory.ok_or(zeros)? })
}

/// The recent readings of each row.
#[derive(Default)]
pub struct History {
    /// 0: no graphs.
    points: usize,
    rows: BTreeMap<String, VecDeque<Option<Amount>>>,
    last_point: Option<Instant>,
}

impl History {
    pub fn fit_graphs_to(&mut self, columns: u16) {
        self.points = (usize::from(columns).saturating_sub(FIGURES_WIDTH) / 2).min(40);
    }

    /// Empty if there are no rows.
    pub fn table(&mut self, subject: &str, rows: &[(String, Reading)]) -> String {
        self.remember(rows);
        if rows.is_empty() {
            return String::new();
        }
        let heading = [subject, "CPU", "MEMORY"].map(|title| style(title).dim().to_string());
        let mut cells = vec![heading.to_vec()];
        let amounts = |reading: &Reading| {
            let Reading { given, used } = reading;
            let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
            let (mhz, bytes) = used.as_ref().map(|it| (it.mhz, it.bytes)).ok().unzip();
            [
                against(mhz, given.mhz, "MHz"),
                against(bytes.map(mebibytes), mebibytes(given.bytes), "MiB"),
            ]
        };
        let widest = |column: usize| rows.iter().map(|(_, it)| amounts(it)[column].len()).max();
        let [cpu_width, memory_width] = [0, 1].map(|column| widest(column).unwrap_or(0));
        let mut reasons = BTreeMap::<_, Vec<_>>::new();
        for (name, reading) in rows {
            let [cpu, memory] = amounts(reading);
            let past = &self.rows[name];
            let cpu_graph = graph(past.iter().map(|it| it.map(|it| it.mhz)), reading.given.mhz);
            let bytes = past.iter().map(|it| it.map(|it| it.bytes as f64));
            let memory_graph = graph(bytes, reading.given.bytes as f64);
            let is_tight =
                reading.used.as_ref().is_ok_and(|it| it.bytes * 10 > reading.given.bytes * 9);
            let memory = style(format!("{memory:>memory_width$}"));
            let (memory, points) = (if is_tight { memory.yellow() } else { memory }, self.points);
            cells.push(vec![
                inert(name).into_owned(),
                format!("{cpu:>cpu_width$} {}", style(format!("{cpu_graph:points$}")).cyan()),
                format!("{memory} {}", style(memory_graph).cyan()),
            ]);
            if let Err(why) = &reading.used {
                reasons.entry(why).or_default().push(name.as_str());
            }
        }
        let explain = |(why, names): (&&String, &Vec<&str>)| {
            let whose = if names.len() == 1 { format!(" for {}", names[0]) } else { String::new() };
            format!("{}\n", inert(&format!("unknown{whose}: {why}")))
        };
        format!("\n{}{}", table(&cells), reasons.iter().map(explain).collect::<String>())
    }

    fn remember(&mut self, rows: &[(String, Reading)]) {
        let is_due = self.last_point.is_none_or(|last| last.elapsed() >= POINT_EVERY);
        let mut old = std::mem::take(&mut self.rows);
        for (name, reading) in rows {
            let mut past = old.remove(name).unwrap_or_default();
            past.extend(is_due.then(|| reading.used.clone().ok()));
            past.drain(..past.len().saturating_sub(self.points));
            self.rows.insert(name.clone(), past);
        }
        if is_due {
            self.last_point = Some(Instant::now());
        }
    }
}

/// "12/300 MiB"
fn against(used: Option<f64>, given: f64, unit: &str) -> String {
    match used {
        Some(used) if used > 0.0 && used < 9.95 => format!("{used:.1}/{given:.0} {unit}"),
        Some(used) => format!("{used:.0}/{given:.0} {unit}"),
        None => format!("unknown/{given:.0} {unit}"),
    }
}

/// Its top is the limit, or the peak if that is higher. What was unknown is a gap.
fn graph(points: impl Iterator<Item = Option<f64>> + Clone, limit: f64) -> String {
    let top = points.clone().flatten().fold(limit.max(1.0), f64::max);
    let bar = |value: f64| BARS[(value / top * (BARS.len() - 1) as f64).round() as usize];
    points.map(|point| point.map_or(' ', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_is_scaled_to_the_limit_or_the_peak_and_has_gaps() {
        let points = [Some(0.0), Some(30.0), None, Some(70.0)].into_iter();
        assert_eq!(graph(points.clone(), 10.0), "▁▄ █");
        assert_eq!(graph(points, 490.0), "▁▁ ▂");
    }

    #[test]
    fn zeros_from_nomad_are_unknown_and_so_is_a_sum_with_them() {
        let zeros = TaskUsage { resource_usage: Some(Default::default()), ..Default::default() };
        let given = Amount { mhz: 100.0, bytes: 1 << 20 };
        let mut sum = Reading { given, used: Ok(given) };
        sum.add(Reading { given, used: used(Some(&zeros)) });
        let text = History::default().table("JOB", &[("web".into(), sum)]);
        assert!(text.contains("unknown/200 MHz") && text.contains("unknown/2 MiB"), "{text}");
        assert!(text.contains("unknown for web: its node reports only zeros"), "{text}");
    }
}
