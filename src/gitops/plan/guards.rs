//! The guards and pauses that block steps, applied once the whole plan is known.

use super::block_reason::Hindrance;
use super::change_set::Plan;
use super::intent::{Intent, Scope};
use super::observed::Observed;
use super::options::Options;
use super::step::{Action, Cause, Step};
use crate::api::record::Standing;
use crate::model::DeployWindow;

pub fn apply(plan: &mut Plan, intent: &Intent, observed: &Observed, options: &Options) {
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
        let deferred = options.deferred.contains(&step.job).then_some(Hindrance::Deferred);
        let older =
            options.newer_revision.clone().map(|applied| Hindrance::OlderCommit { applied });
        step.hindrance = match step.action {
            Action::Forget => None,
            Action::Note => older,
            _ if is_suspended && !matches!(intent.scope, Scope::Destroy { .. }) => {
                Some(Hindrance::Suspended)
            }
            Action::Await => deferred,
            _ if step.hindrance.is_some() || older.is_some() => step.hindrance.take().or(older),
            Action::Remove if mass_prune.is_some() => mass_prune.clone(),
            _ if is_unhealed_drift(step) => Some(Hindrance::NoSelfHeal),
            _ if is_closed => Some(Hindrance::OutsideWindow),
            _ => deferred,
        };
    }
    // A blocked step that would only update a record is dropped, since it is not worth reporting.
    plan.steps.retain(|step| step.action != Action::Note || step.hindrance.is_none());
}

/// Refuses to remove every job, or more than `max_prune`, so that an empty or half-read source
/// cannot take everything down.
fn mass_prune(plan: &Plan, intent: &Intent, observed: &Observed) -> Option<Hindrance> {
    let phase = |step: &Step| step.seen_record.as_ref().map(|record| record.standing.clone());
    // A removal that an earlier run began has been allowed already.
    let removals = plan
        .steps
        .iter()
        .filter(|it| it.action == Action::Remove && phase(it) != Some(Standing::Removing));
    let owned = observed.records.values().filter(|record| {
        record.owner == intent.owner
            && !matches!(record.standing, Standing::Removed | Standing::Removing)
            && (observed.jobs.contains_key(&record.job) || intent.jobs.contains_key(&record.job))
    });
    match removals.count() {
        _ if intent.scope != Scope::WholeSource => None,
        0 => None,
        count if count == owned.count() => Some(Hindrance::RemovesEveryJob),
        count => (count > intent.max_prune)
            .then_some(Hindrance::RemovesTooMany { count, limit: intent.max_prune }),
    }
}
