//! Decides the step for one variable that comes from an encrypted file.

use super::block_reason::BlockReason;
use super::intent::{Intent, Items, Scope, WantedVariable};
use super::needs;
use super::observed::{Observed, SeenVariable};
use super::options::PlanOptions;
use super::step::{Action, Cause, Change, KeyChanges, RecordWrites, Step, VariableChange};
use super::unwanted_job::may_still_land;
use crate::api::record::{VariableRecord, VariableTransition};
use crate::model::JobKey;

pub fn for_wanted(
    wanted: &WantedVariable,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
) -> Step {
    let (key, file_hash, nothing) = (wanted.key(), wanted.file_hash(), SeenVariable::default());
    let seen = observed.variables.get(&key).unwrap_or(&nothing);
    let record = seen.record.as_ref();
    let old = if seen.index == 0 { Some(&Items::new()) } else { seen.items.as_ref() };
    let is_proven = record.is_some_and(|it| it.proves_in_sync(&file_hash, seen.index));
    let keys = match is_proven {
        true => Some(KeyChanges::default()),
        false => old.zip(wanted.items.as_ref()).map(|(old, new)| key_changes(old, new)),
    };
    // Another run's write may still be on its way. Writing again makes its compare-and-set fail.
    let overtakes = record
        .is_some_and(|it| it.removing || (it.written_index == 0 && it.file_hash != file_hash));
    let is_same = seen.index != 0 && keys == Some(KeyChanges::default()) && !overtakes;
    let is_own = record.is_some_and(|it| it.owner == intent.owner);
    let action = match () {
        () if seen.index == 0 => Action::Create,
        () if !is_same => Action::Update,
        () if is_own => Action::UpdateRecord,
        () => Action::Adopt,
    };
    let WantedVariable { namespace, path, file, prune, encrypted, items, .. } = wanted.clone();
    let kept = record.filter(|_| options.is_rollback).map(|it| (it.file.clone(), it.prune));
    let (file, prune) = kept.unwrap_or((file, prune || options.is_rollback));
    let claim = VariableTransition::Claim(VariableRecord {
        owner: intent.owner.clone(),
        namespace,
        path,
        file: file.clone(),
        prune,
        file_hash: file_hash.clone(),
        written_index: if is_same { seen.index } else { 0 },
        ..VariableRecord::default()
    });
    let has_new_policy = is_own && record.is_some_and(|it| (&it.file, it.prune) != (&file, prune));
    let policy = has_new_policy.then_some(VariableTransition::SetPolicy { file, prune });
    let (upkeep, opening) = match action {
        Action::UpdateRecord if !is_proven => (Some(claim), None),
        Action::UpdateRecord => (policy, None),
        _ => (policy, Some(claim)),
    };
    let redact = |text: &dyn std::fmt::Display| options.redactor.redact(text);
    let blocked_by = match (observed.unreadable_at(&VariableRecord::variable_for(&key)), record) {
        (Some(unreadable), _) => Some(BlockReason::UnreadableRecord(redact(&unreadable.error))),
        (_, Some(VariableRecord { owner, .. })) => {
            options.is_foreign(owner, &intent.owner).then(|| BlockReason::OtherOwner(redact(owner)))
        }
        (_, None) => (seen.index != 0 && !options.adopt).then_some(BlockReason::NoOwner),
    };
    let has_drifted =
        is_own && record.is_some_and(|it| it.written_index != 0 && it.file_hash == file_hash);
    let record = RecordWrites { seen: record.cloned(), upkeep: Vec::from_iter(upkeep), opening };
    let change = Change::Variable(VariableChange { record, keys, encrypted, items }.into());
    Step {
        hash: Some(file_hash),
        cause: if has_drifted { Cause::Drift } else { Cause::Source },
        blocked_by,
        seen_index: seen.index,
        ..Step::new(key, &wanted.file, action, change)
    }
}

pub fn for_unwanted(
    record: &VariableRecord,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let (key, nothing) = (record.key(), SeenVariable::default());
    let seen = observed.variables.get(&key).unwrap_or(&nothing);
    let is_destroying = intent.scope == Scope::Destroy;
    let is_pending = !is_destroying && record.written_index == 0;
    let mut upkeep = Vec::new();
    let action = match seen.index {
        // A slower run may still create the variable, and it must then have an owner.
        0 if is_pending && may_still_land(record.stamp, options) => {
            upkeep.extend((!record.removing).then_some(VariableTransition::BeginRemoval));
            Action::UpdateRecord
        }
        0 => Action::DeleteRecord,
        _ if record.prune || is_destroying => Action::Remove,
        _ => {
            warnings.push(format!(
                "the variable {} has no `secret` block any more, \
                 and is kept because of prune = false",
                record.path
            ));
            Action::UpdateRecord
        }
    };
    if action == Action::Remove && !is_destroying {
        let wanted = intent.jobs.iter().map(|(job, wanted)| (job, &wanted.job));
        let is_kept = |job: &JobKey| {
            !intent.jobs.contains_key(job)
                && observed
                    .records
                    .get(job)
                    .is_some_and(|it| !it.policy.prune || intent.protects(job))
        };
        let kept =
            observed.details.iter().filter(|it| is_kept(it.0)).map(|(job, it)| (job, &it.job));
        for (job, _) in wanted.chain(kept).filter(|(_, job)| needs::names(job, &key)) {
            warnings.push(format!("{key} is removed, though a template of {job} still names it"));
        }
    }
    let opening = (action != Action::UpdateRecord).then_some(VariableTransition::BeginRemoval);
    let change = VariableChange {
        record: RecordWrites { seen: Some(record.clone()), upkeep, opening },
        keys: seen.items.as_ref().map(|old| key_changes(old, &Items::new())),
        ..VariableChange::default()
    };
    let change = Change::Variable(change.into());
    Step { seen_index: seen.index, ..Step::new(key, &record.file, action, change) }
}

fn key_changes(old: &Items, new: &Items) -> KeyChanges {
    let only_in =
        |a: &Items, b: &Items| a.keys().filter(|key| !b.contains_key(*key)).cloned().collect();
    let changed = new.iter().filter(|(key, value)| old.get(*key).is_some_and(|it| it != *value));
    KeyChanges {
        added: only_in(new, old),
        changed: changed.map(|(key, _)| key.clone()).collect(),
        removed: only_in(old, new),
    }
}
