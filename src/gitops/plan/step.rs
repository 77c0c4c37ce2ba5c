//! What a plan says about one resource. Saved plans store these types.

use std::collections::BTreeMap;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::block_reason::BlockReason;
use super::effects::{GroupEffect, Risk};
use super::intent::Items;
use super::options::AttemptId;
use crate::api::record::{JobRecord, JobTransition, ResourceRecord, ResourceTransition};
use crate::model::{ClusterObject, JobSource};
use crate::model::{DynamicVolume, Job, JobKey, Redacted, ResourceKey};
use crate::spec::diff::FieldChange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub key: ResourceKey,
    pub file: String,
    /// The hash of the wanted spec or encrypted file, or `None` if the source no longer has it.
    pub hash: Option<String>,
    pub action: Action,
    pub cause: Cause,
    pub blocked_by: Option<BlockReason>,
    pub stage: Stage,
    /// The steps that must succeed before this one starts. None is in a later stage.
    pub waits_for: Vec<ResourceKey>,
    /// The jobs that must be seen healthy just before this step starts.
    pub needs_healthy: Vec<JobKey>,
    /// The jobs that cannot start until this removal has freed a port, a volume or room.
    pub makes_way_for: Vec<ResourceKey>,
    /// The resource's modify index when the plan was made; zero if it did not exist.
    pub seen_index: u64,
    pub change: Change,
}

/// The part of a step that depends on the kind of resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Job(Box<JobChange>),
    Variable(Box<VariableChange>),
    Volume(Box<VolumeChange>),
    Object(Box<ObjectChange>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobChange {
    pub record: RecordWrites<JobRecord, JobTransition>,
    /// The job to submit.
    pub spec: Option<Box<Job>>,
    /// The text that it was read from, with secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<JobSource>,
    /// The job in the cluster has another type, so that is stopped first.
    #[serde(default)]
    pub changes_type: bool,
    /// Make a new version even if the cluster sees no change.
    pub forces_version: bool,
    pub runs_once: bool,
    /// A removal also stops the jobs that this one has launched.
    #[serde(default)]
    pub stops_launches: bool,
    /// The fields that change, with secrets masked.
    pub fields: Vec<FieldChange>,
    pub effects: Vec<GroupEffect>,
    pub risks: Vec<Risk>,
    pub fit: Fit,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableChange {
    pub record: ResourceWrites,
    /// The keys that change. It is `None` if they are unknown, because this machine has no age key
    /// or the token may not read the variable.
    pub keys: Option<KeyChanges>,
    /// The items of a plain variable that change. It is `None` for a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<SettingChanges>,
    pub encrypted: String,
    /// What `encrypted` holds, if this machine has the key. It is never stored.
    #[serde(skip)]
    pub items: Option<Items>,
    /// The running jobs whose templates read it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<Reader>,
}

impl std::fmt::Debug for VariableChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} with {:?}", self.record, self.keys)
    }
}

/// A job that a variable's new value reaches without a new version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    pub job: JobKey,
    pub reaction: Reaction,
    /// How many allocations of a group take it at once. It is `None` if all may.
    pub max_parallel: Option<u32>,
}

/// The strongest `change_mode` among a job's templates that read a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    /// The job is not this source's, so its templates are not known.
    Unknown,
    /// Its files are rewritten, and that is all.
    Rewrite,
    /// It gets a signal, or runs a script.
    Reload,
    Restart,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeChange {
    pub record: ResourceWrites,
    /// The volume to write.
    pub spec: Option<DynamicVolume>,
    pub settings: SettingChanges,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectChange {
    pub record: ResourceWrites,
    /// The object to write.
    pub spec: Option<ClusterObject>,
    pub settings: SettingChanges,
}

/// The settings that change, each with its old value and its new one.
pub type SettingChanges = BTreeMap<String, (Option<String>, Option<String>)>;

pub type ResourceWrites = RecordWrites<ResourceRecord, ResourceTransition>;

impl Change {
    /// The writes to the record of anything but a job.
    pub fn resource_writes(&self) -> Option<&ResourceWrites> {
        match self {
            Self::Job(_) => None,
            Self::Variable(it) => Some(&it.record),
            Self::Volume(it) => Some(&it.record),
            Self::Object(it) => Some(&it.record),
        }
    }

    pub fn resource_writes_mut(&mut self) -> Option<&mut ResourceWrites> {
        match self {
            Self::Job(_) => None,
            Self::Variable(it) => Some(&mut it.record),
            Self::Volume(it) => Some(&mut it.record),
            Self::Object(it) => Some(&mut it.record),
        }
    }

    /// The settings of a volume or an object, or the items of a plain variable.
    pub fn settings(&self) -> Option<&SettingChanges> {
        match self {
            Self::Job(_) => None,
            Self::Variable(it) => it.values.as_ref(),
            Self::Volume(it) => Some(&it.settings),
            Self::Object(it) => Some(&it.settings),
        }
    }

    pub fn settings_mut(&mut self) -> Option<&mut SettingChanges> {
        match self {
            Self::Job(_) => None,
            Self::Variable(it) => it.values.as_mut(),
            Self::Volume(it) => Some(&mut it.settings),
            Self::Object(it) => Some(&mut it.settings),
        }
    }
}

/// What a step writes to its resource's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordWrites<R, T> {
    /// The record when the plan was made.
    pub seen: Option<Arc<R>>,
    /// These are written at the start of the pass, even if the step is blocked: a changed policy,
    /// and facts that an earlier run did not get to record.
    pub upkeep: Vec<T>,
    /// This is written when the step starts, before the resource is touched.
    pub opening: Option<Box<T>>,
}

impl<R, T> RecordWrites<R, T> {
    pub fn opening_as_slice(&self) -> &[T] {
        self.opening.as_deref().map_or(&[], std::slice::from_ref)
    }
}

impl<R, T> Default for RecordWrites<R, T> {
    fn default() -> Self {
        Self { seen: None, upkeep: Vec::new(), opening: None }
    }
}

/// The names of a variable's keys that change. Their values are never shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyChanges {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Remove,
    /// Take ownership of a resource that already matches the source.
    Adopt,
    /// Give up ownership of a job without stopping it.
    Release,
    /// Resume waiting for a rollout that an earlier run started.
    Await,
    /// See whether an unchanged service, of which nothing runs, comes up.
    Verify,
    /// Submit a spec whose text has changed, although the diff shows no difference.
    #[serde(rename = "restate")]
    Resubmit,
    /// Leave the resource alone. The record may need upkeep.
    #[serde(rename = "note")]
    UpdateRecord,
    /// Delete the record of a resource that is gone from the cluster, or that somebody else has
    /// started again.
    #[serde(rename = "forget")]
    DeleteRecord,
}

/// Why a step is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The source has changed.
    Source,
    /// Something other than the source changed the resource in the cluster.
    Drift,
    /// The same spec is tried again after a failure.
    Retry,
}

/// A stage begins when every step of the one before it has ended, well or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// What jobs read or mount when they start.
    Inputs,
    Jobs,
    Removals,
}

/// Whether the scheduler can place the job's allocations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    #[default]
    #[serde(rename = "not_asked")]
    NotChecked,
    Fits,
    /// The text says what the cluster lacks.
    #[serde(rename = "lacking")]
    Unplaceable(Redacted),
}

impl Step {
    pub fn new(key: ResourceKey, file: &str, action: Action, change: Change) -> Self {
        let stage = match (&change, action) {
            (_, Action::Remove | Action::Release | Action::DeleteRecord) => Stage::Removals,
            (Change::Job(_), _) => Stage::Jobs,
            _ => Stage::Inputs,
        };
        Self {
            key,
            file: file.to_owned(),
            hash: None,
            action,
            cause: Cause::Source,
            blocked_by: None,
            stage,
            waits_for: Vec::new(),
            needs_healthy: Vec::new(),
            makes_way_for: Vec::new(),
            seen_index: 0,
            change,
        }
    }

    pub fn job(&self) -> Option<&JobChange> {
        if let Change::Job(job) = &self.change { Some(job) } else { None }
    }

    pub fn job_mut(&mut self) -> Option<&mut JobChange> {
        if let Change::Job(job) = &mut self.change { Some(job) } else { None }
    }

    pub fn variable(&self) -> Option<&VariableChange> {
        if let Change::Variable(variable) = &self.change { Some(variable) } else { None }
    }

    pub fn volume(&self) -> Option<&VolumeChange> {
        if let Change::Volume(volume) = &self.change { Some(volume) } else { None }
    }

    pub fn object(&self) -> Option<&ObjectChange> {
        if let Change::Object(object) = &self.change { Some(object) } else { None }
    }

    /// Makes the step leave its resource alone.
    pub(super) fn spare(&mut self) {
        (self.action, self.blocked_by) = (Action::UpdateRecord, None);
        match &mut self.change {
            Change::Job(job) => (job.record.opening, job.spec) = (None, None),
            other => other.resource_writes_mut().into_iter().for_each(|it| it.opening = None),
        }
    }

    /// The job's record when the plan was made.
    pub fn job_record(&self) -> Option<&JobRecord> {
        self.job()?.record.seen.as_deref()
    }

    /// Whether the plan lists the step, because it changes a resource or its owner.
    pub fn is_change(&self) -> bool {
        matches!(
            self.action,
            Action::Create | Action::Update | Action::Remove | Action::Adopt | Action::Release
        )
    }

    /// Whether the step writes the source's version of its resource to the cluster.
    pub fn submits(&self) -> bool {
        matches!(self.action, Action::Create | Action::Update | Action::Resubmit)
    }

    /// Whether the step does more than wait, look, or keep its record up to date.
    pub fn acts(&self) -> bool {
        self.is_change() || self.submits()
    }

    /// Whether the step changes only the record.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.action, Action::UpdateRecord | Action::DeleteRecord)
    }

    pub fn is_refused(&self) -> bool {
        self.blocked_by.as_ref().is_some_and(BlockReason::is_guard)
    }

    /// The names of the first fields or keys that an update changes. No value is among them.
    pub fn changed_fields(&self) -> Vec<String> {
        const SHOWN: usize = 12;
        let mut names = match &self.change {
            _ if self.action != Action::Update => Vec::new(),
            Change::Job(job) => Vec::from_iter(job.fields.iter().map(|it| it.path.to_string())),
            Change::Volume(it) => it.settings.keys().cloned().collect(),
            Change::Object(it) => it.settings.keys().cloned().collect(),
            Change::Variable(it) => it
                .keys
                .iter()
                .flat_map(|it| [&it.added, &it.changed, &it.removed])
                .flatten()
                .cloned()
                .collect(),
        };
        if names.len() > SHOWN + 1 {
            let more = format!("{} more", names.len() - SHOWN);
            names.splice(SHOWN.., [more]);
        }
        names
    }

    /// What a step that undoes drift puts back.
    pub fn describe_drift(&self) -> String {
        match self.changed_fields() {
            _ if self.action == Action::Create => "it had been deleted".to_owned(),
            fields if fields.is_empty() => "it had been written by something else".to_owned(),
            fields => format!("something else had changed the value of {}", fields.join(", ")),
        }
    }

    pub fn replaces_allocations(&self) -> bool {
        self.job().is_some_and(|job| job.effects.iter().any(|effect| effect.replaced > 0))
    }

    pub fn has_upkeep(&self) -> bool {
        match &self.change {
            Change::Job(job) => !job.record.upkeep.is_empty(),
            other => other.resource_writes().is_some_and(|it| !it.upkeep.is_empty()),
        }
    }

    /// Whether the step's upkeep changes what is owned, what is protected, or what comes after what.
    pub(super) fn changes_settings(&self) -> bool {
        match &self.change {
            Change::Job(job) => job.record.upkeep.iter().any(|upkeep| {
                match (upkeep, job.record.seen.as_deref().filter(|it| it.is_owned())) {
                    (JobTransition::SetPolicy(new), Some(JobRecord { policy: old, .. })) => {
                        (new.prune, &new.after) != (old.prune, &old.after)
                    }
                    (JobTransition::Assume { .. }, None) => true,
                    _ => false,
                }
            }),
            other => other.resource_writes().is_some_and(|it| {
                it.upkeep.iter().any(|upkeep| {
                    let (ResourceTransition::SetPolicy { prune, .. }
                    | ResourceTransition::Claim(ResourceRecord { prune, .. })) = upkeep
                    else {
                        return false;
                    };
                    it.seen.as_deref().is_some_and(|old| old.prune != *prune)
                })
            }),
        }
    }

    pub(super) fn drop_upkeep(&mut self) {
        match &mut self.change {
            Change::Job(job) => job.record.upkeep.clear(),
            other => other.resource_writes_mut().into_iter().for_each(|it| it.upkeep.clear()),
        }
    }

    /// The modify index of the record when the plan was made; zero if there was none.
    pub fn seen_record_index(&self) -> u64 {
        match &self.change {
            Change::Job(job) => job.record.seen.as_deref().map(|it| it.stamp.index),
            other => {
                other.resource_writes().and_then(|it| it.seen.as_deref()).map(|it| it.stamp.index)
            }
        }
        .unwrap_or(0)
    }

    pub fn attempt(&self) -> AttemptId {
        match &self.hash {
            _ if self.is_bookkeeping() => AttemptId::Bookkeeping,
            _ if self.action == Action::Verify => AttemptId::Verify,
            Some(hash) => AttemptId::Apply(hash.clone()),
            None => AttemptId::Remove,
        }
    }
}
