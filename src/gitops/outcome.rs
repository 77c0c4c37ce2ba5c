//! Whether a pass succeeded, and the name and message of each step's result.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::plan::shell_quote;
use super::reconcile::{Report, RolloutResult};
use crate::model::{JobKey, Secrets};

/// A pass has succeeded only if every one of its steps is done.
pub fn all_done(reports: &[Report]) -> bool {
    reports.iter().all(|report| report.result.is_done())
}

/// Returns the result's name for programs, and its message for people.
pub fn describe(job: &JobKey, result: &RolloutResult) -> (&'static str, String) {
    match result {
        RolloutResult::Done(state) => ("done", state.clone()),
        RolloutResult::Detached => ("detached", "submitted, and not waited for".to_owned()),
        RolloutResult::Blocked(reason) => {
            let remedy = reason.remedy(job).map(|remedy| format!("; {remedy}")).unwrap_or_default();
            match reason.is_guard() {
                true => ("refused", format!("refused: {reason}{remedy}")),
                false => ("left_alone", format!("left alone: {reason}{remedy}")),
            }
        }
        RolloutResult::Skipped { after } => {
            ("skipped", format!("not touched: it comes after {after}, which did not end well"))
        }
        RolloutResult::AwaitsPromotion => {
            let command = format!("trueup promote {}", shell_quote(&job.to_string()));
            ("awaits_promotion", format!("its canaries are healthy; to go on: {command}"))
        }
        RolloutResult::Unplaced(why) => ("unplaced", format!("cannot be placed: {why}")),
        RolloutResult::Failed(failure) => ("failed", format!("failed: {}", failure.cause)),
        RolloutResult::Superseded => {
            ("superseded", "something else changed the job meanwhile".to_owned())
        }
        RolloutResult::TimedOut(state) => ("timed_out", format!("timed out; it was: {state}")),
        RolloutResult::Interrupted(state) => {
            ("interrupted", format!("interrupted; it was: {state}"))
        }
        RolloutResult::Error(error) => ("error", format!("error: {error}")),
    }
}

/// Counts the results, as in "2 done, 1 failed". It holds none of the user's text, so it may be
/// public.
pub fn tally(reports: &[Report]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for report in reports {
        *counts.entry(describe(&report.job, &report.result).0).or_default() += 1;
    }
    let parts =
        counts.iter().map(|(outcome, jobs)| format!("{jobs} {}", outcome.replace('_', " ")));
    Some(Vec::from_iter(parts).join(", ")).filter(|it| !it.is_empty()).unwrap_or("in sync".into())
}

/// A report as JSON output and notifications publish it.
pub fn json(report: &Report, secrets: &Secrets) -> Value {
    let outcome = |result: &RolloutResult| {
        let (name, words) = describe(&report.job, result);
        json!({"outcome": name, "message": secrets.redact(&words)})
    };
    let mut fields = outcome(&report.result);
    (fields["job"], fields["namespace"]) =
        (secrets.redact(&report.job.id).into(), report.job.namespace.clone().into());
    fields["seconds"] = (report.took.to_std().as_millis() as f64 / 1000.0).into();
    if let RolloutResult::Failed(failure) = &report.result {
        fields["revert"] = failure.revert.as_ref().map(outcome).into();
        for (stream, log) in &failure.logs {
            fields[*stream] = log.iter().map(|line| secrets.redact(line)).collect();
        }
    }
    fields
}
