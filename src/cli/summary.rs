//! How each job ended, in words.

use std::collections::BTreeMap;

use console::{Style, style};
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{count, inert, table};
use crate::gitops::plan::shell_word;
use crate::gitops::reconcile::{Report, Verdict};
use crate::model::{JobKey, Secrets};

/// A name for programs, and words for people.
fn describe(job: &JobKey, verdict: &Verdict) -> (&'static str, String) {
    match verdict {
        Verdict::Done(state) => ("done", state.clone()),
        Verdict::Detached => ("detached", "submitted, and not waited for".to_owned()),
        Verdict::Hindered(hindrance) => {
            let remedy =
                hindrance.remedy(job).map(|remedy| format!("; {remedy}")).unwrap_or_default();
            match hindrance.is_guard() {
                true => ("refused", format!("refused: {hindrance}{remedy}")),
                false => ("left_alone", format!("left alone: {hindrance}{remedy}")),
            }
        }
        Verdict::Skipped { after } => {
            ("skipped", format!("not touched: it comes after {after}, which did not end well"))
        }
        Verdict::AwaitsPromotion => {
            let command = format!("trueup promote {}", shell_word(&job.to_string()));
            ("awaits_promotion", format!("its canaries are healthy; to go on: {command}"))
        }
        Verdict::Unplaced(why) => ("unplaced", format!("cannot be placed: {why}")),
        Verdict::Failed(failure) => ("failed", format!("failed: {}", failure.cause)),
        Verdict::Superseded => {
            ("superseded", "something else changed the job meanwhile".to_owned())
        }
        Verdict::TimedOut(state) => ("timed_out", format!("timed out; it was: {state}")),
        Verdict::Interrupted(state) => ("interrupted", format!("interrupted; it was: {state}")),
        Verdict::Error(error) => ("error", format!("error: {error}")),
    }
}

/// The code that the outcomes add up to.
pub fn exit(reports: &[Report]) -> Exit {
    reports.iter().map(|report| Exit::from(&report.verdict)).fold(Exit::Done, Ord::min)
}

/// "2 done, 1 failed". It holds none of the user's text.
pub fn tally(reports: &[Report]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for report in reports {
        *counts.entry(describe(&report.job, &report.verdict).0).or_default() += 1;
    }
    let parts =
        counts.iter().map(|(outcome, jobs)| format!("{jobs} {}", outcome.replace('_', " ")));
    Some(Vec::from_iter(parts).join(", ")).filter(|it| !it.is_empty()).unwrap_or("in sync".into())
}

/// The outcome, then whatever explains it. The lines are inert.
pub fn lines(report: &Report, secrets: &Secrets) -> Vec<String> {
    let mut lines = vec![describe(&report.job, &report.verdict).1];
    match &report.verdict {
        Verdict::Done(_) => lines[0] += &format!(" ({:.1}s)", report.took.to_std().as_secs_f64()),
        Verdict::Failed(failure) => {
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
    lines.iter().map(|line| inert(&secrets.scrub(line)).into_owned()).collect()
}

pub fn text(reports: &[Report], secrets: &Secrets) -> String {
    if reports.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for report in reports {
        let tone = match (&report.verdict, Exit::from(&report.verdict)) {
            (Verdict::Done(_), _) => Style::new().green(),
            (_, Exit::Done | Exit::AwaitsPromotion) => Style::new().yellow(),
            _ => Style::new().red(),
        };
        for (nth, line) in lines(report, secrets).into_iter().enumerate() {
            rows.push(match nth {
                0 => vec![
                    style(inert(&secrets.scrub(&report.job.to_string()))).bold().to_string(),
                    tone.apply_to(line).to_string(),
                ],
                _ => vec![String::new(), line],
            });
        }
    }
    let mut closing = match reports.iter().all(|report| report.verdict.is_done()) {
        true => format!("Done: {}.", count(reports.len(), "job")),
        false => format!("Not all done: {}.", tally(reports)),
    };
    let is_open = |verdict: &Verdict| {
        matches!(verdict, Verdict::Unplaced(_) | Verdict::TimedOut(_) | Verdict::Interrupted(_))
    };
    if reports.iter().any(|report| is_open(&report.verdict)) {
        closing += " What was submitted stays in place, and the next apply takes up the wait.";
    }
    format!("\n{}\n{}\n", table(&rows), style(closing).bold())
}

pub fn json(report: &Report, secrets: &Secrets) -> Value {
    let outcome = |verdict: &Verdict| {
        let (name, words) = describe(&report.job, verdict);
        json!({"outcome": name, "message": secrets.scrub(&words)})
    };
    let mut fields = outcome(&report.verdict);
    (fields["job"], fields["namespace"]) =
        (secrets.scrub(&report.job.id).into(), report.job.namespace.clone().into());
    fields["seconds"] = (report.took.to_std().as_millis() as f64 / 1000.0).into();
    if let Verdict::Failed(failure) = &report.verdict {
        fields["revert"] = failure.revert.as_ref().map(outcome).into();
        for (stream, log) in &failure.logs {
            fields[*stream] = log.iter().map(|line| secrets.scrub(line)).collect();
        }
    }
    fields
}
