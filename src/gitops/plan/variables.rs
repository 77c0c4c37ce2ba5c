//! Compares a source's encrypted files with a cluster's variables. The rules of ownership and
//! pruning are the same as for jobs.

use super::block_reason::BlockReason;
use super::change_set::Plan;
use super::intent::{Intent, Items, PruneScope, WantedVariable};
use super::observed::{SeenVariable, SeenVariables};
use super::options::PlanOptions;
use super::step::Action;
use super::variable_change::{KeyChanges, VariableChange};
use super::variable_record::VariableRecord;
use crate::model::DeployWindow;

/// Adds the changes to variables. The steps for jobs must be final, because a guard that blocks the
/// pruning of jobs blocks the pruning of variables too.
pub(super) fn add_to(
    plan: &mut Plan,
    intent: &Intent,
    seen: &SeenVariables,
    options: &PlanOptions,
) {
    let nothing = SeenVariable::default();
    for wanted in &intent.variables {
        let seen = seen.get(&(wanted.namespace.clone(), wanted.path.clone())).unwrap_or(&nothing);
        plan.variables.extend(for_wanted(wanted, seen, intent, options));
    }
    for seen in seen.values() {
        plan.variables.extend(for_unwanted(seen, intent, &mut plan.warnings));
    }
    let is_mass_prune = |it: &&BlockReason| {
        matches!(it, BlockReason::RemovesEveryJob | BlockReason::RemovesTooMany { .. })
    };
    let jobs_mass_prune =
        plan.steps.iter().filter_map(|step| step.blocked_by.as_ref()).find(is_mass_prune).cloned();
    let (count, limit) =
        (plan.variables.iter().filter(|it| it.action == Action::Remove).count(), intent.max_prune);
    let mass_prune = match intent.scope {
        PruneScope::WholeSource if options.force_prune => None,
        PruneScope::WholeSource if intent.jobs.is_empty() && intent.variables.is_empty() => {
            Some(BlockReason::RemovesEveryJob)
        }
        PruneScope::WholeSource => jobs_mass_prune
            .or((count > limit).then_some(BlockReason::RemovesTooMany { count, limit })),
        _ => None,
    };
    let older = options.newer_revision.clone().map(|applied| BlockReason::OlderCommit { applied });
    let is_closed =
        options.unattended_at.is_some_and(|now| !DeployWindow::allow(&intent.windows, now));
    for change in &mut plan.variables {
        let pruning = mass_prune.clone().filter(|_| change.action == Action::Remove);
        let closed = is_closed.then_some(BlockReason::OutsideWindow);
        let deferred = options.deferred.contains(&change.name()).then_some(BlockReason::Deferred);
        change.blocked_by =
            change.blocked_by.take().or(older.clone()).or(pruning).or(closed).or(deferred);
    }
    plan.variables.retain(|it| it.is_change() || it.blocked_by.is_none());
}

fn for_wanted(
    wanted: &WantedVariable,
    seen: &SeenVariable,
    intent: &Intent,
    options: &PlanOptions,
) -> Option<VariableChange> {
    let owner = seen.record.as_ref().map(|record| &record.owner);
    let old = if seen.index == 0 { Some(&Items::new()) } else { seen.items.as_ref() };
    let keys = match seen.record.as_ref().is_some_and(|it| it.proves_in_sync(wanted, seen.index)) {
        true => Some(KeyChanges::default()),
        false => old.zip(wanted.items.as_ref()).map(|(old, new)| KeyChanges::between(old, new)),
    };
    let is_same = seen.index != 0 && keys == Some(KeyChanges::default());
    let WantedVariable { namespace, path, file, prune, encrypted, .. } = wanted.clone();
    let record = VariableRecord {
        owner: intent.owner.clone(),
        namespace,
        path,
        file,
        prune,
        file_hash: wanted.file_hash(),
        written_index: if is_same { seen.index } else { 0 },
        index: seen.record.as_ref().map_or(0, |it| it.index),
    };
    let action = match () {
        () if seen.index == 0 => Action::Create,
        () if !is_same => Action::Update,
        () if seen.record.as_ref() == Some(&record) => return None,
        () if owner == Some(&intent.owner) => Action::UpdateRecord,
        () => Action::Adopt,
    };
    let has_drifted = seen
        .record
        .as_ref()
        .is_some_and(|it| it.written_index != 0 && it.file_hash == record.file_hash);
    let blocked_by = match owner {
        Some(other) if *other != intent.owner => (options.adopt_from.as_ref() != Some(other))
            .then(|| BlockReason::OtherOwner(other.clone())),
        None => (seen.index != 0 && !options.adopt).then_some(BlockReason::NoOwner),
        Some(_) => {
            (has_drifted && !is_same && !wanted.self_heal && options.unattended_at.is_some())
                .then_some(BlockReason::NoSelfHeal)
        }
    };
    Some(VariableChange {
        action,
        keys,
        blocked_by,
        seen_index: seen.index,
        seen_record: seen.record.clone(),
        record,
        encrypted,
    })
}

fn for_unwanted(
    seen: &SeenVariable,
    intent: &Intent,
    warnings: &mut Vec<String>,
) -> Option<VariableChange> {
    let record = seen.record.clone().filter(|it| it.owner == intent.owner)?;
    let is_wanted = intent
        .variables
        .iter()
        .any(|it| it.namespace == record.namespace && it.path == record.path);
    let action = match intent.scope {
        _ if is_wanted => return None,
        PruneScope::OneFile | PruneScope::Destroy { file: Some(_) } => return None,
        _ if seen.index == 0 => Action::DeleteRecord,
        PruneScope::WholeSource if !record.prune => {
            let path = &record.path;
            warnings.push(format!(
                "the variable {path} has no `secret` block any more, \
                 and is kept because of prune = false"
            ));
            return None;
        }
        _ => Action::Remove,
    };
    Some(VariableChange {
        action,
        keys: seen.items.as_ref().map(|old| KeyChanges::between(old, &Items::new())),
        blocked_by: None,
        seen_index: seen.index,
        seen_record: Some(record.clone()),
        record,
        encrypted: String::new(),
    })
}

/// The variables of a cluster that has exactly what `intent` asks for.
pub(super) fn as_if_applied(intent: &Intent) -> SeenVariables {
    let seen = |wanted: &WantedVariable| {
        let change = for_wanted(wanted, &SeenVariable::default(), intent, &PlanOptions::default());
        let record = change.map(|it| VariableRecord { written_index: 1, ..it.record });
        (
            (wanted.namespace.clone(), wanted.path.clone()),
            SeenVariable { record, index: 1, items: wanted.items.clone() },
        )
    };
    intent.variables.iter().map(seen).collect()
}
