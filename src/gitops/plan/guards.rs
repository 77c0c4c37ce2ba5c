//! The refusals that look at a plan as a whole.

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
    let only_reports = |step: &Step| {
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
            _ if only_reports(step) => Some(Hindrance::NoSelfHeal),
            _ if is_closed => Some(Hindrance::OutsideWindow),
            _ => deferred,
        };
    }
    // A record is not worth a refusal of its own.
    plan.steps.retain(|step| step.action != Action::Note || step.hindrance.is_none());
}

/// An empty or half-read source must not take everything down.
fn mass_prune(plan: &Plan, intent: &Intent, observed: &Observed) -> Option<Hindrance> {
    let standing = |step: &Step| step.seen_record.as_ref().map(|record| record.standing.clone());
    // A removal that was begun has been allowed already.
    let removals = plan
        .steps
        .iter()
        .filter(|it| it.action == Action::Remove && standing(it) != Some(Standing::Removing));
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
