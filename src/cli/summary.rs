//! Draws how each job ended, and works out the exit code of a pass.

use console::{Style, style};

use super::exit::Exit;
use super::output::{count, inert, table};
use crate::gitops::outcome::{self, describe, tally};
use crate::gitops::reconcile::{Report, RolloutResult};
use crate::model::Secrets;

/// The exit code of the result that takes precedence.
pub fn exit(reports: &[Report]) -> Exit {
    reports.iter().map(|report| Exit::from(&report.result)).fold(Exit::Done, Ord::min)
}

/// Gives the outcome, and then whatever explains it. The lines are inert.
pub fn lines(report: &Report, secrets: &Secrets) -> Vec<String> {
    let mut lines = vec![describe(&report.job, &report.result).1];
    match &report.result {
        RolloutResult::Done(_) => {
            lines[0] += &format!(" ({:.1}s)", report.took.to_std().as_secs_f64())
        }
        RolloutResult::Failed(failure) => {
            for (stream, log) in &failure.logs {
                lines.push(format!("the last lines of its {stream}:"));
                lines.extend(log.iter().map(|line| format!("| {line}")));
            }
            lines.extend(
                failure
                    .revert
                    .iter()
                    .map(|it| format!("reverted: {}", describe(&report.job, it).1)),
            );
        }
        _ => {}
    }
    lines.iter().map(|line| inert(&secrets.redact(line)).into_owned()).collect()
}

pub fn text(reports: &[Report], secrets: &Secrets) -> String {
    if reports.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for report in reports {
        let tone = match &report.result {
            RolloutResult::Done(_) => Style::new().green(),
            result if result.is_failure() => Style::new().red(),
            _ => Style::new().yellow(),
        };
        for (nth, line) in lines(report, secrets).into_iter().enumerate() {
            rows.push(match nth {
                0 => vec![
                    style(inert(&secrets.redact(&report.job.to_string()))).bold().to_string(),
                    tone.apply_to(line).to_string(),
                ],
                _ => vec![String::new(), line],
            });
        }
    }
    let mut closing = match outcome::all_done(reports) {
        true => format!("Done: {}.", count(reports.len(), "job")),
        false => format!("Not all done: {}.", tally(reports)),
    };
    let is_open = |result: &RolloutResult| {
        matches!(
            result,
            RolloutResult::Unplaced(_) | RolloutResult::TimedOut(_) | RolloutResult::Interrupted(_)
        )
    };
    if reports.iter().any(|report| is_open(&report.result)) {
        closing += " What was submitted stays in place, and the next apply takes up the wait.";
    }
    format!("\n{}\n{}\n", table(&rows), style(closing).bold())
}
