//! Decides what a pass writes to its source's record, and in which namespace that record is kept.

use std::collections::BTreeSet;

use super::change_set::SourceUpdate;
use super::guards::Clearance;
use super::intent::{Intent, Scope};
use super::lineage::Lineage;
use super::namesake;
use super::observed::Observed;
use super::options::PlanOptions;
use super::planted::Fault;
use super::seen_records::SeenRecords;
use super::step::Action;
use super::step::{Cause, Step};
use crate::api::record::{AppliedCommit, SourceRollback, SourceState};
use crate::model::{DEFAULT_NAMESPACE, ResourceKind};

/// How many branches that ask for the same thing are remembered.
const MAX_APPLIED: usize = 8;

pub fn plan(
    steps: &[Step],
    clearance: Clearance,
    rollback: Option<SourceRollback>,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
) -> Option<SourceUpdate> {
    if clearance == Clearance::Refused {
        return None;
    }
    if intent.scope == Scope::Destroy {
        return (!intent.is_narrowed()).then(|| SourceUpdate::Delete(observed.sources.clone()));
    }
    let newest = observed.newest_source();
    let namespace = home(steps, intent, observed).or(newest.map(|it| it.namespace.clone()))?;
    let (seen, obsolete): (Vec<_>, Vec<_>) =
        observed.sources.iter().cloned().partition(|record| record.namespace == namespace);
    let before = newest.map(|record| record.state.clone());
    let is_whole = intent.scope == Scope::WholeSource;
    let to = match before {
        Some(before) if clearance == (Clearance::Stale { is_whole_source: true }) => before,
        // The later commit stays the applied one, so that no older pipeline gets through.
        Some(before) if options.is_rollback => SourceState { rollback, ..before },
        before => SourceState {
            rollback,
            applied: applied(steps, before.as_ref(), intent, options),
            origins: namesake::origins(
                before.as_ref().map_or(&[], |it| &it.origins),
                intent,
                options.namesake.is_some(),
            ),
            default_namespace: before
                .filter(|_| !is_whole)
                .map_or_else(|| intent.default_namespace().to_owned(), |it| it.default_namespace),
        },
    };
    let seen = seen.into_iter().next().map(Box::new);
    let is_new = seen.as_ref().is_none_or(|record| record.state != to);
    let records = Box::new(if is_new {
        SeenRecords::of(&intent.owner, observed)
    } else {
        SeenRecords::default()
    });
    let is_whole = is_whole && clearance == Clearance::Cleared && !options.is_rollback;
    Some(SourceUpdate::Apply { namespace, seen, to, obsolete, is_whole, records })
}

/// A namespace in which the source has records, or else one in which it is about to. Nomad cannot
/// delete a namespace that holds a variable, so the record leaves with the source's last resource.
fn home(steps: &[Step], intent: &Intent, observed: &Observed) -> Option<String> {
    let of_jobs = observed.namespaces_with(|it| it.policy.owner == intent.owner && it.is_owned());
    let others =
        observed.resource_records().filter(|it| it.owner == intent.owner).map(|it| &it.namespace);
    // The record of a namespace is in the default one, so that is left to choose.
    let comes_or_goes = |name: &String| {
        let is_it = |step: &&Step| {
            step.key.kind == ResourceKind::Namespace
                && step.key.name == *name
                && name != DEFAULT_NAMESPACE
        };
        steps.iter().find(is_it).is_some_and(|it| it.action == Action::Create || it.hash.is_none())
    };
    let mut used = BTreeSet::from_iter(of_jobs.iter().chain(others));
    used.retain(|it| !comes_or_goes(it));
    let current = observed.sources.iter().map(|it| &it.namespace).filter(|it| used.contains(it));
    let wanted = steps.iter().filter(|step| step.hash.is_some());
    let wanted = wanted.filter(|step| !step.is_refused() || step.has_upkeep());
    let wanted = BTreeSet::from_iter(wanted.map(|step| &step.key.namespace))
        .into_iter()
        .find(|it| !comes_or_goes(it));
    current.min().or(used.iter().copied().min()).or(wanted).cloned()
}

fn applied(
    steps: &[Step],
    before: Option<&SourceState>,
    intent: &Intent,
    options: &PlanOptions,
) -> Vec<AppliedCommit> {
    let mut applied = before.map(|state| state.applied.clone()).unwrap_or_default();
    let Some(commit) = &intent.commit else { return applied };
    let own = AppliedCommit { id: commit.id.clone(), committed: commit.committed };
    let is_whole = intent.scope == Scope::WholeSource;
    let has_changes =
        steps.iter().any(|it| (it.acts() && it.cause == Cause::Source) || it.changes_settings());
    match &options.lineage {
        // One file of another commit does not make that commit the applied one.
        Lineage::Older(_) | Lineage::Diverged { .. } if !is_whole => return applied,
        _ if has_changes => applied.clear(),
        _ if applied.contains(&own) || Fault::UnchangedCommitIsNotRecorded.is_planted() => {
            return applied;
        }
        // Nothing changes, so commits on other branches still describe the cluster too.
        Lineage::Contains(earlier) => applied.retain(|it| !earlier.contains(&it.id)),
        Lineage::Diverged { may_join: false, .. } if !options.allow_older => return applied,
        Lineage::Diverged { .. } if !options.allow_older => {}
        _ => applied.clear(),
    }
    applied.push(own);
    applied.split_off(applied.len().saturating_sub(MAX_APPLIED))
}
