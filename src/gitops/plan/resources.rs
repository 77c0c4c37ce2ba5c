//! The rules that all resources but jobs share: who owns one, when it is written, and what its record says.

use std::collections::{BTreeMap, BTreeSet};

use super::block_reason::BlockReason;
use super::intent::{Intent, Scope};
use super::observed::Observed;
use super::options::PlanOptions;
use super::step::SettingChanges;
use super::step::{Action, Cause, Change, RecordWrites, ResourceWrites, Step};
use super::unwanted_job::may_still_land;
use crate::api::record::{ResourceRecord, ResourceTransition};
use crate::model::ResourceKey;

/// A resource that the source has.
pub struct WantedResource<'a> {
    pub key: ResourceKey,
    pub file: &'a str,
    pub file_hash: String,
    pub prune: bool,
    pub is_plain: bool,
    /// The cluster has it as the file says.
    pub matches: bool,
}

impl WantedResource<'_> {
    pub fn step(
        self,
        intent: &Intent,
        observed: &Observed,
        options: &PlanOptions,
        change: impl FnOnce(ResourceWrites) -> Change,
    ) -> Step {
        let Self { key, file: own_file, file_hash, prune, is_plain, matches } = self;
        let (record, index) = observed.resource(&key);
        let is_proven = record.is_some_and(|it| it.proves_in_sync(&file_hash, index));
        // Another run's write may still be on its way. Writing again makes its compare-and-set fail.
        let overtakes = record
            .is_some_and(|it| it.removing || (it.written_index == 0 && it.file_hash != file_hash));
        let is_same = index != 0 && matches && !overtakes;
        let is_own = record.is_some_and(|it| it.owner == intent.owner);
        let action = match () {
            () if index == 0 => Action::Create,
            () if !is_same => Action::Update,
            () if is_own => Action::UpdateRecord,
            () => Action::Adopt,
        };
        let kept = record.filter(|_| options.is_rollback).map(|it| (it.file.clone(), it.prune));
        let (file, prune) = kept.unwrap_or((own_file.to_owned(), prune));
        let claim = ResourceTransition::Claim(ResourceRecord {
            owner: intent.owner.clone(),
            kind: key.kind,
            namespace: key.namespace.clone(),
            path: key.name.clone(),
            file: file.clone(),
            prune,
            is_plain,
            file_hash: file_hash.clone(),
            written_index: if is_same { index } else { 0 },
            ..ResourceRecord::default()
        });
        let has_new_policy =
            is_own && record.is_some_and(|it| (&it.file, it.prune) != (&file, prune));
        let policy = has_new_policy.then_some(ResourceTransition::SetPolicy { file, prune });
        let (upkeep, opening) = match action {
            Action::UpdateRecord if !is_proven => (Some(claim), None),
            Action::UpdateRecord => (policy, None),
            _ => (policy, Some(claim)),
        };
        let redact = |text: &dyn std::fmt::Display| options.redactor.redact(text);
        let blocked_by = match (observed.unreadable_at(&ResourceRecord::variable_for(&key)), record)
        {
            (Some(unreadable), _) => Some(BlockReason::UnreadableRecord(redact(&unreadable.error))),
            (_, Some(ResourceRecord { owner, .. })) => options
                .is_foreign(owner, &intent.owner)
                .then(|| BlockReason::OtherOwner(redact(owner))),
            (_, None) => (index != 0 && !options.adopt).then_some(BlockReason::NoOwner),
        };
        let has_drifted =
            is_own && record.is_some_and(|it| it.written_index != 0 && it.file_hash == file_hash);
        let change = change(RecordWrites {
            seen: record.cloned().map(Into::into),
            upkeep: Vec::from_iter(upkeep),
            opening: opening.map(Box::new),
        });
        Step {
            hash: Some(file_hash),
            cause: if has_drifted { Cause::Drift } else { Cause::Source },
            blocked_by,
            seen_index: index,
            ..Step::new(key, own_file, action, change)
        }
    }
}

/// The step for a resource that the source owns and no longer has. One that exists stays, unless `is_removed`.
pub fn unwanted_step(
    record: &ResourceRecord,
    is_removed: bool,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    change: impl FnOnce(ResourceWrites) -> Change,
) -> Step {
    let (key, mut upkeep) = (record.key(), Vec::new());
    let has_later_pass = intent.scope != Scope::Destroy || intent.preview.is_some();
    let is_pending = has_later_pass && record.written_index == 0;
    let index = observed.resource(&key).1;
    let action = match index {
        // A slower run may still create it, and it must then have an owner.
        0 if is_pending && may_still_land(record.stamp, options) => {
            upkeep.extend((!record.removing).then_some(ResourceTransition::BeginRemoval));
            Action::UpdateRecord
        }
        0 => Action::DeleteRecord,
        _ if is_removed => Action::Remove,
        _ => Action::UpdateRecord,
    };
    let opening = (action != Action::UpdateRecord).then_some(ResourceTransition::BeginRemoval);
    let change = change(RecordWrites {
        seen: Some(record.clone().into()),
        upkeep,
        opening: opening.map(Box::new),
    });
    Step { seen_index: index, ..Step::new(key, &record.file, action, change) }
}

pub fn setting_changes(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> SettingChanges {
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let values = names
        .into_iter()
        .map(|name| (name.clone(), (old.get(name).cloned(), new.get(name).cloned())));
    values.filter(|(_, (old, new))| old != new).collect()
}
