//! Draws a live progress line on the terminal for each job that is being waited for.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::OnceLock;
use std::time::Duration;

use console::{Alignment, Term, measure_text_width, pad_str};
use indicatif::{
    HumanBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressState,
    ProgressStyle,
};

use super::output::{self, inert};
use super::queued_terminal::QueuedTerminal;
use crate::gitops::reconcile::{Amount, Progress, Subject};
use crate::model::{Redacted, Time};

const TICK: Duration = Duration::from_millis(200);
/// On a narrower terminal, the figures are shown without a bar.
const MIN_COLUMNS_FOR_BAR: usize = 64;
const MAX_NAME_WIDTH: usize = 24;
const REDRAWS_PER_SECOND: u8 = 20;

/// The process has one terminal, so all its bars share one screen.
static SCREEN: OnceLock<MultiProgress> = OnceLock::new();

/// Hides whatever bars there are while `write` writes to the terminal.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    match SCREEN.get() {
        Some(screen) => screen.suspend(write),
        None => write(),
    }
}

pub struct Bars {
    screen: &'static MultiProgress,
    lines: BTreeMap<Subject, Row>,
    name_width: usize,
}

impl Default for Bars {
    fn default() -> Self {
        let screen = SCREEN.get_or_init(|| match output::stderr_queue() {
            Some(_) => MultiProgress::with_draw_target(ProgressDrawTarget::term_like_with_hz(
                Box::<QueuedTerminal>::default(),
                REDRAWS_PER_SECOND,
            )),
            None => MultiProgress::new(),
        });
        Self { screen, lines: BTreeMap::new(), name_width: 0 }
    }
}

struct Row {
    bar: ProgressBar,
    counts_bytes: bool,
    is_outcome: bool,
}

impl Bars {
    /// Hides the bars while `write` writes to the terminal.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.screen.suspend(write)
    }

    pub fn show(&mut self, job: &Subject, progress: &Progress<Redacted>) {
        let columns = usize::from(Term::stderr().size().1);
        let row = self.row(job);
        let counts_bytes = matches!(progress.amount, Some(Amount::Bytes { .. }));
        let is_new_count = std::mem::replace(&mut row.counts_bytes, counts_bytes) != counts_bytes;
        let (done, total) = match progress.amount {
            Some(Amount::Allocations { done, wanted, .. }) => (done.into(), Some(wanted.into())),
            Some(Amount::Bytes { done, total }) => (done, total),
            None => (0, None),
        };
        let bar = match total {
            Some(_) if columns >= MIN_COLUMNS_FOR_BAR => {
                format!("  [{{bar:{}.cyan}}]", (columns / 6).min(24))
            }
            _ => String::new(),
        };
        let template = format!("{{prefix:.bold}}  {{msg}}{bar}{{rest}}");
        let words = progress.clone();
        let rest = move |state: &ProgressState, out: &mut dyn Write| {
            let _ = out.write_str(&figures(&words, state));
        };
        row.bar.set_style(style(&template).with_key("rest", rest));
        // The figures of a row with a bar line up with those of its neighbours.
        let width = if bar.is_empty() || counts_bytes { 0 } else { 14 };
        row.bar.set_message(
            pad_str(&inert(&progress.doing), width, Alignment::Left, None).into_owned(),
        );
        row.bar.update(|state| {
            state.set_len(total.unwrap_or(u64::MAX).max(1));
            state.set_pos(done);
        });
        if is_new_count {
            // A pull may be half done when it is first seen, and those bytes must not count towards
            // its rate.
            row.bar.disable_steady_tick();
            row.bar.tick();
            row.bar.reset_eta();
            row.bar.enable_steady_tick(TICK);
        }
    }

    pub fn remove(&mut self, job: &Subject) {
        if let Some(row) = self.lines.remove(job) {
            row.bar.finish_and_clear();
            self.screen.remove(&row.bar);
        }
    }

    /// Shows how a job ended for as long as others are waited for. The summary then takes over.
    pub fn keep_outcome(&mut self, job: &Subject, outcome: &str) {
        let others_wait = self.lines.values().any(|row| !row.is_outcome);
        // Outcomes must not push what is still waited for off the screen.
        let has_room = self.lines.len() < usize::from(Term::stderr().size().0) / 2;
        if others_wait && has_room {
            let row = self.row(job);
            row.is_outcome = true;
            row.bar.set_style(style("{prefix:.bold}  {wide_msg}"));
            row.bar.set_message(outcome.to_owned());
        } else if !others_wait {
            self.lines.keys().cloned().collect::<Vec<_>>().iter().for_each(|job| self.remove(job));
        }
    }

    fn row(&mut self, job: &Subject) -> &mut Row {
        let name = |job: &Subject, width| {
            pad_str(&inert(&job.to_string()), width, Alignment::Left, None).into_owned()
        };
        let width = measure_text_width(&name(job, 0)).min(MAX_NAME_WIDTH);
        if width > self.name_width {
            self.name_width = width;
            self.lines.iter().for_each(|(job, row)| row.bar.set_prefix(name(job, width)));
        }
        self.lines.entry(job.clone()).or_insert_with(|| {
            let bar = ProgressBar::no_length()
                .with_style(style(""))
                .with_finish(ProgressFinish::AndClear);
            let bar = self.screen.add(bar.with_prefix(name(job, self.name_width)));
            bar.enable_steady_tick(TICK);
            Row { bar, counts_bytes: false, is_outcome: false }
        })
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("=> ")
}

/// The text after the bar. It is worked out at each tick, so that the rate and the countdown move.
fn figures(progress: &Progress<Redacted>, state: &ProgressState) -> String {
    let mut text = match progress.amount {
        Some(Amount::Allocations { done, wanted, state }) => format!("  {done}/{wanted} {state}"),
        Some(Amount::Bytes { done, total }) => {
            let total = total.map(|total| format!("/{}", HumanBytes(total))).unwrap_or_default();
            format!("  {}{total}  {}/s", HumanBytes(done), HumanBytes(state.per_sec() as u64))
        }
        None => String::new(),
    };
    text.extend(progress.detail.iter().map(|detail| format!(": {}", inert(detail))));
    text.extend(
        progress
            .gives_up_at
            .map(|at| format!("; gives up in {}", (at - Time::now()).whole_seconds())),
    );
    text
}
