//! What a job with `moved_from` takes over from its old name.

use super::block_reason::{BlockReason, Hold};
use super::intent::{Intent, WantedJob};
use super::job_state::JobState;
use super::observed::Observed;
use crate::api::JobStub;
use crate::api::record::JobPhase;
use crate::model::Redactor;

pub enum Inheritance {
    Nothing,
    /// The outcome of a batch job's run.
    Outcome(JobPhase),
    Block(BlockReason),
}

/// Only a job whose spec is the same but for its name inherits anything.
pub fn inheritance(
    wanted: &WantedJob,
    intent: &Intent,
    observed: &Observed,
    redactor: &Redactor,
) -> Inheritance {
    let old = wanted.moved_from.as_ref().and_then(|moved| {
        let old = observed.record(&moved.job).filter(|it| it.policy.owner == intent.owner);
        old.filter(|it| it.attempt.spec_hash == moved.spec_hash)
    });
    let Some(old) = old else { return Inheritance::Nothing };
    match JobState::of(old, observed) {
        JobState::Held(hold @ Hold::RolledBack { .. }) => {
            Inheritance::Block(BlockReason::Held(hold))
        }
        _ if !old.attempt.runs_once => Inheritance::Nothing,
        JobState::Removed | JobState::Removing | JobState::Unsubmitted | JobState::Retrying => {
            Inheritance::Nothing
        }
        JobState::Rolling if observed.is_active(&old.job) => {
            Inheritance::Block(BlockReason::StillRunningAs { job: redactor.redact(&old.job) })
        }
        JobState::Rolling if observed.jobs.get(&old.job).is_some_and(|it| has_succeeded(it)) => {
            Inheritance::Outcome(JobPhase::Succeeded)
        }
        // With no job under the new name, this phase means that the outcome is unknown.
        _ if old.attempt.is_in_flight() => Inheritance::Outcome(JobPhase::Rolling),
        _ => Inheritance::Outcome(old.attempt.phase.clone()),
    }
}

/// Nomad's summary counts the allocations of every version, so any failure leaves it in doubt.
fn has_succeeded(stub: &JobStub) -> bool {
    let summary = &stub.job_summary;
    let mut groups = summary.summary.values();
    match &summary.outcome {
        Some(outcome) => outcome.finished && outcome.failure.is_none(),
        None => groups.all(|it| it.complete > 0 && it.queued + it.failed + it.lost == 0),
    }
}
