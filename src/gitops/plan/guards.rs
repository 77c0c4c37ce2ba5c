//! The guards and pauses that block steps, applied once the whole plan is known.

use super::block_reason::BlockReason;
use super::change_set::Plan;
use super::intent::{Intent, PruneScope};
use super::observed::Observed;
use super::options::PlanOptions;
use super::step::{Action, Cause, Step};
use crate::api::record::JobPhase;
use crate::model::DeployWindow;

pub fn apply(plan: &mut Plan, intent: &Intent, observed: &Observed, options: &PlanOptions) {
    let mass_prune = mass_prune(plan, intent, observed).filter(|_| !options.force_prune);
    let is_closed =
        options.unattended_at.is_some_and(|now| !DeployWindow::allow(&intent.windows, now));
    let is_unhealed_drift = |step: &Step| {
        let heals = intent.jobs.get(&step.job).is_none_or(|wanted| wanted.self_heal);
        options.unattended_at.is_some() && step.cause == Cause::Drift && !heals
    };
    for step in &mut plan.steps {
        let is_suspended =
            step.seen_record.as_ref().is_some_and(|it| it.suspended && it.owner == intent.owner);
        let deferred = options.deferred.contains(&step.job).then_some(BlockReason::Deferred);
        let older =
            options.newer_revision.clone().map(|applied| BlockReason::OlderCommit { applied });
        step.blocked_by = match step.action {
            Action::DeleteRecord => None,
            Action::UpdateRecord => older,
            _ if is_suspended && !matches!(intent.scope, PruneScope::Destroy { .. }) => {
                Some(BlockReason::Suspended)
            }
            Action::Await => deferred,
            _ if step.blocked_by.is_some() || older.is_some() => step.blocked_by.take().or(older),
            Action::Remove if mass_prune.is_some() => mass_prune.clone(),
            _ if is_unhealed_drift(step) => Some(BlockReason::NoSelfHeal),
            _ if is_closed => Some(BlockReason::OutsideWindow),
            _ => deferred,
        };
    }
    // A blocked step that would only update a record is dropped, since it is not worth reporting.
    plan.steps.retain(|step| step.action != Action::UpdateRecord || step.blocked_by.is_none());
}

/// Refuses to remove every job, or more than `max_prune`, so that an empty or half-read source
/// cannot take everything down.
fn mass_prune(plan: &Plan, intent: &Intent, observed: &Observed) -> Option<BlockReason> {
    let phase = |step: &Step| step.seen_record.as_ref().map(|record| record.phase.clone());
    // A removal that an earlier run began has been allowed already.
    let removals = plan
        .steps
        .iter()
        .filter(|it| it.action == Action::Remove && phase(it) != Some(JobPhase::Removing));
    let owned = observed.records.values().filter(|record| {
        record.owner == intent.owner
            && !matches!(record.phase, JobPhase::Removed | JobPhase::Removing)
            && (observed.jobs.contains_key(&record.job) || intent.jobs.contains_key(&record.job))
    });
    match removals.count() {
        _ if intent.scope != PruneScope::WholeSource => None,
        0 => None,
        count if count == owned.count() => Some(BlockReason::RemovesEveryJob),
        count => (count > intent.max_prune)
            .then_some(BlockReason::RemovesTooMany { count, limit: intent.max_prune }),
    }
}
