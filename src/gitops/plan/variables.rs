//! Decides the step for one variable, which is a secret or a plain one.

use super::block_reason::BlockReason;
use super::intent::{Intent, Items, Scope, WantedVariable};
use super::needs;
use super::observed::{Observed, SeenVariable};
use super::options::PlanOptions;
use super::resources::{WantedResource, setting_changes, unwanted_step};
use super::step::Cause;
use super::step::SettingChanges;
use super::step::{Action, Change, KeyChanges, Step, VariableChange};
use crate::api::record::ResourceRecord;
use crate::api::record::{ResourceTransition, short_hash};
use crate::model::JobKey;
use crate::model::MASK;

pub fn for_wanted(
    wanted: &WantedVariable,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let (key, file_hash, nothing) = (wanted.key(), wanted.file_hash(), SeenVariable::default());
    let seen = observed.variables.get(&key).unwrap_or(&nothing);
    let record = seen.record.as_ref();
    if seen.is_hidden {
        warnings.push(format!(
            "the token lacks `list` on {key}, so the variable is assumed to be unchanged since it \
             was last applied"
        ));
    }
    let old = if seen.index == 0 { Some(&Items::new()) } else { seen.items.as_ref() };
    let is_proven = record.is_some_and(|it| it.proves_in_sync(&file_hash, seen.index));
    let keys = match is_proven {
        true => Some(KeyChanges::default()),
        false => old.zip(wanted.items.as_ref()).map(|(old, new)| key_changes(old, new)),
    };
    let matches = keys == Some(KeyChanges::default());
    let (encrypted, items) = (wanted.encrypted.clone(), wanted.items.clone());
    let values =
        wanted.items.as_ref().filter(|_| wanted.is_plain).map(|new| plain_changes(seen, new));
    let prune = wanted.prune || options.is_rollback;
    let reversion = record
        .filter(|it| it.file_hash == file_hash && !matches)
        .and_then(|record| seen.reverted.as_ref().filter(|it| record.was_reverted_by(it)));
    let mut step = WantedResource {
        key,
        file: &wanted.file,
        file_hash,
        prune,
        is_plain: wanted.is_plain,
        matches,
    }
    .step(intent, observed, options, |record| {
        Change::Variable(
            VariableChange { record, keys, values, encrypted, items, readers: Vec::new() }.into(),
        )
    });
    if !step.submits() {
        return step;
    }
    let readers = Vec::from_iter(
        intent
            .jobs
            .iter()
            .filter(|(job, it)| needs::may_use(&(*job).into(), Some(&it.job), &step.key)),
    );
    let readers_hash = short_hash(String::from_iter(readers.iter().map(|(_, it)| &*it.spec_hash)));
    if let Some(reversion) = reversion {
        let is_asked = options.retry_variables.contains(&wanted.path)
            || readers.iter().any(|(job, _)| options.retry.contains(job));
        step.cause = Cause::Retry;
        if !is_asked && record.is_some_and(|it| it.readers_hash == readers_hash) {
            let (path, cause) =
                (options.redactor.redact(&wanted.path), options.redactor.redact(&reversion.cause));
            step.blocked_by.get_or_insert(BlockReason::ValueReverted { path, cause });
        }
    }
    if let Some(ResourceTransition::Claim(claim)) =
        step.change.resource_writes_mut().and_then(|it| it.opening.as_deref_mut())
    {
        claim.readers_hash = readers_hash;
    }
    step
}

pub fn for_unwanted(
    record: &ResourceRecord,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let (key, nothing) = (record.key(), SeenVariable::default());
    let seen = observed.variables.get(&key).unwrap_or(&nothing);
    let is_destroying = intent.scope == Scope::Destroy;
    let keys = seen.items.as_ref().map(|old| key_changes(old, &Items::new()));
    let step =
        unwanted_step(record, record.prune || is_destroying, intent, observed, options, |record| {
            Change::Variable(VariableChange { record, keys, ..VariableChange::default() }.into())
        });
    if step.action == Action::UpdateRecord && seen.index != 0 {
        warnings.push(format!(
            "the variable {} has no `{}` block any more, and is kept because of prune = false",
            record.path,
            if record.is_plain { "variable" } else { "secret" }
        ));
    }
    if step.action == Action::Remove && !is_destroying {
        let wanted = intent.jobs.iter().map(|(job, wanted)| (job, &*wanted.job));
        let is_kept = |job: &JobKey| {
            !intent.jobs.contains_key(job)
                && observed.record(job).is_some_and(|it| !it.policy.prune || intent.protects(job))
        };
        let kept =
            observed.details.iter().filter(|it| is_kept(it.0)).map(|(job, it)| (job, &it.job));
        for (job, _) in wanted.chain(kept).filter(|(_, job)| needs::names(job, &key)) {
            warnings.push(format!("{key} is removed, though a template of {job} still names it"));
        }
    }
    step
}

/// An old value is shown only if a plain variable's own file has put it there.
fn plain_changes(seen: &SeenVariable, new: &Items) -> SettingChanges {
    let mut changes = setting_changes(seen.items.as_ref().unwrap_or(&Items::new()), new);
    if !seen.record.as_ref().is_some_and(|it| it.is_plain && it.written_index == seen.index) {
        changes.values_mut().flat_map(|it| &mut it.0).for_each(|old| *old = MASK.to_owned());
    }
    changes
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
