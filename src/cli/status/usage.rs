//! Draws what running tasks use against what they were given, with graphs of the recent past.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use console::style;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cli::output::{inert, table};
use crate::gitops::usage::{CpuAndMemory, Measurement};

/// A redraw that comes sooner than this, because something changed, adds no point to a graph.
const POINT_EVERY: Duration = Duration::from_millis(900);
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The width of a row without its two graphs.
const FIGURES_WIDTH: usize = 56;

pub fn json(measurement: &Measurement) -> Value {
    let used = measurement.used.as_ref().ok();
    json!({
        "cpu_mhz": used.map(|it| it.mhz.round() as u64),
        "cpu_limit_mhz": measurement.given.mhz as u64,
        "memory_bytes": used.map(|it| it.bytes),
        "memory_limit_bytes": measurement.given.bytes,
        "unknown": measurement.used.as_ref().err(),
    })
}

/// The recent measurements of each row.
#[derive(Default)]
pub struct History {
    /// How many points a graph has. With zero, no graphs are drawn.
    points: usize,
    rows: BTreeMap<String, VecDeque<Option<CpuAndMemory>>>,
    last_point: Option<Instant>,
}

impl History {
    pub fn fit_graphs_to(&mut self, columns: u16) {
        self.points = (usize::from(columns).saturating_sub(FIGURES_WIDTH) / 2).min(40);
    }

    /// Adds the rows to the history, and draws them. The result is empty if there are no rows.
    pub fn table(&mut self, subject: &str, rows: &[(String, Measurement)]) -> String {
        self.remember(rows);
        if rows.is_empty() {
            return String::new();
        }
        let heading = [subject, "CPU", "MEMORY"].map(|title| style(title).dim().to_string());
        let mut cells = vec![heading.to_vec()];
        let amounts = |measurement: &Measurement| {
            let Measurement { given, used } = measurement;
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
        for (name, measurement) in rows {
            let [cpu, memory] = amounts(measurement);
            let past = &self.rows[name];
            let cpu_graph = graph(past.iter().map(|it| it.map(|it| it.mhz)), measurement.given.mhz);
            let bytes = past.iter().map(|it| it.map(|it| it.bytes as f64));
            let memory_graph = graph(bytes, measurement.given.bytes as f64);
            let is_tight = measurement
                .used
                .as_ref()
                .is_ok_and(|it| it.bytes * 10 > measurement.given.bytes * 9);
            let memory = style(format!("{memory:>memory_width$}"));
            let (memory, points) = (if is_tight { memory.yellow() } else { memory }, self.points);
            cells.push(vec![
                inert(name).into_owned(),
                format!("{cpu:>cpu_width$} {}", style(format!("{cpu_graph:points$}")).cyan()),
                format!("{memory} {}", style(memory_graph).cyan()),
            ]);
            if let Err(why) = &measurement.used {
                reasons.entry(why).or_default().push(name.as_str());
            }
        }
        let explain = |(why, names): (&&String, &Vec<&str>)| {
            let whose = if names.len() == 1 { format!(" for {}", names[0]) } else { String::new() };
            format!("{}\n", inert(&format!("unknown{whose}: {why}")))
        };
        format!("\n{}{}", table(&cells), reasons.iter().map(explain).collect::<String>())
    }

    fn remember(&mut self, rows: &[(String, Measurement)]) {
        let is_due = self.last_point.is_none_or(|last| last.elapsed() >= POINT_EVERY);
        let mut old = std::mem::take(&mut self.rows);
        for (name, measurement) in rows {
            let mut past = old.remove(name).unwrap_or_default();
            past.extend(is_due.then(|| measurement.used.clone().ok()));
            past.drain(..past.len().saturating_sub(self.points));
            self.rows.insert(name.clone(), past);
        }
        if is_due {
            self.last_point = Some(Instant::now());
        }
    }
}

/// Formats usage against its limit, as in "12/300 MiB".
fn against(used: Option<f64>, given: f64, unit: &str) -> String {
    match used {
        Some(used) if used > 0.0 && used < 9.95 => format!("{used:.1}/{given:.0} {unit}"),
        Some(used) => format!("{used:.0}/{given:.0} {unit}"),
        None => format!("unknown/{given:.0} {unit}"),
    }
}

/// The graph's top is the limit, or the peak if that is higher. An unknown value leaves a gap.
fn graph(points: impl Iterator<Item = Option<f64>> + Clone, limit: f64) -> String {
    let top = points.clone().flatten().fold(limit.max(1.0), f64::max);
    let bar = |value: f64| BARS[(value / top * (BARS.len() - 1) as f64).round() as usize];
    points.map(|point| point.map_or(' ', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::TaskUsage;
    use crate::gitops::usage::used;

    #[test]
    fn a_graph_is_scaled_to_the_limit_or_the_peak_and_has_gaps() {
        let points = [Some(0.0), Some(30.0), None, Some(70.0)].into_iter();
        assert_eq!(graph(points.clone(), 10.0), "▁▄ █");
        assert_eq!(graph(points, 490.0), "▁▁ ▂");
    }

    #[test]
    fn zeros_from_nomad_are_unknown_and_so_is_a_sum_with_them() {
        let zeros = TaskUsage { resource_usage: Some(Default::default()), ..Default::default() };
        let given = CpuAndMemory { mhz: 100.0, bytes: 1 << 20 };
        let mut sum = Measurement { given, used: Ok(given) };
        sum.add(Measurement { given, used: used(Some(&zeros)) });
        let text = History::default().table("JOB", &[("web".into(), sum)]);
        assert!(text.contains("unknown/200 MHz") && text.contains("unknown/2 MiB"), "{text}");
        assert!(text.contains("unknown for web: its node reports only zeros"), "{text}");
    }
}
