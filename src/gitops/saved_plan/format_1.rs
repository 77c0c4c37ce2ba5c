//! Reads the plan in a file of format 1. It lists jobs and variables apart, holds whole records
//! instead of transitions, and knows nothing of the source's record.

use serde::Deserialize;

use crate::api::record::{
    Commit, JobPhase, JobRecord, JobTransition, ResourceRecord, ResourceTransition,
};
use crate::gitops::plan::{
    self, Action, BlockReason, Cause, Change, Fit, GroupEffect, Hold, JobChange, KeyChanges,
    RecordWrites, Risk, Stage, Step,
};
use crate::model::{Job, JobKey, Redacted, Redactor, ResourceKey, ResourceKind};
use crate::spec::diff::FieldChange;

#[derive(Deserialize)]
pub struct Plan {
    owner: String,
    commit: Option<Commit>,
    steps: Vec<JobStep>,
    #[serde(default)]
    variables: Vec<VariableStep>,
    unchanged: usize,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct JobStep {
    job: JobKey,
    action: Action,
    cause: Cause,
    fields: Vec<FieldChange>,
    effects: Vec<GroupEffect>,
    risks: Vec<Risk>,
    fit: Fit,
    hindrance: Option<Hindrance>,
    waits_for: Vec<JobKey>,
    spec: Option<Job>,
    seen_index: u64,
    seen_record: Option<JobRecord>,
    record: JobRecord,
}

#[derive(Deserialize)]
struct VariableStep {
    action: Action,
    keys: Option<KeyChanges>,
    hindrance: Option<Hindrance>,
    seen_index: u64,
    seen_record: Option<ResourceRecord>,
    record: ResourceRecord,
    encrypted: String,
}

/// The reasons that `plan` could give.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hindrance {
    NoOwner,
    OtherOwner(Redacted),
    Held(serde::de::IgnoredAny),
    RemovesEveryJob,
    RemovesTooMany { count: usize, limit: usize },
    OlderCommit { applied: String },
    After { job: JobKey, guard: bool },
    Suspended,
}

impl Plan {
    pub fn upgrade(self, redactor: &Redactor) -> plan::Plan {
        let mut steps = Vec::from_iter(self.steps.into_iter().map(|it| it.upgrade(redactor)));
        let mut variables =
            Vec::from_iter(self.variables.into_iter().map(|it| it.upgrade(redactor)));
        // Such a plan writes all variables before any job, and removes them after every job.
        let keys = |steps: &[Step], stage: Option<Stage>| {
            let acting = steps.iter().filter(|it| it.acts() && it.blocked_by.is_none());
            let of_stage = acting.filter(|it| stage.is_none_or(|stage| it.stage == stage));
            Vec::from_iter(of_stage.map(|it| it.key.clone()))
        };
        let (written, jobs) = (keys(&variables, Some(Stage::Inputs)), keys(&steps, None));
        steps.iter_mut().for_each(|step| step.waits_for.extend(written.clone()));
        for removal in variables.iter_mut().filter(|it| it.action == Action::Remove) {
            removal.waits_for.clone_from(&jobs);
        }
        steps.append(&mut variables);
        plan::Plan {
            owner: self.owner,
            commit: self.commit,
            steps,
            unchanged: self.unchanged,
            warnings: self.warnings.iter().map(|warning| redactor.redact(warning)).collect(),
            ..plan::Plan::default()
        }
    }
}

impl JobStep {
    fn upgrade(self, redactor: &Redactor) -> Step {
        let Self { job, action, cause, fields, effects, risks, fit, spec, seen_index, .. } = self;
        let JobRecord { policy, attempt, .. } = self.record;
        let (file, runs_once, key) = (policy.file.clone(), attempt.runs_once, (&job).into());
        let hash = Some(attempt.spec_hash.clone()).filter(|_| attempt.phase != JobPhase::Removing);
        let opening = match action {
            Action::Remove => JobTransition::BeginRemoval {
                job_index: seen_index,
                revision: attempt.revision,
                committed: attempt.committed,
                forgets_run: false,
            },
            Action::Release | Action::DeleteRecord => JobTransition::Delete,
            _ if spec.is_some() => JobTransition::Claim { job, policy, attempt },
            _ => JobTransition::Assume { job, policy, attempt },
        };
        let phase = self.seen_record.as_ref().map(|record| &record.attempt.phase);
        let blocked_by = self.hindrance.map(|it| it.upgrade(ResourceKind::Job, phase, redactor));
        let record = RecordWrites {
            seen: self.seen_record.map(Into::into),
            upkeep: Vec::new(),
            opening: Some(Box::new(opening)),
        };
        let forces_version = cause == Cause::Retry;
        let change = JobChange {
            record,
            spec: spec.map(Box::new),
            forces_version,
            runs_once,
            fields,
            effects,
            risks,
            fit,
            stops_launches: false,
            changes_type: false,
            source: None,
        };
        Step {
            hash,
            cause,
            blocked_by,
            // Removals run beside the other steps, which may have been planned to need their room.
            stage: Stage::Jobs,
            waits_for: self.waits_for.iter().map(ResourceKey::from).collect(),
            seen_index,
            ..Step::new(key, &file, action, Change::Job(change.into()))
        }
    }
}

impl VariableStep {
    fn upgrade(self, redactor: &Redactor) -> Step {
        let Self { action, keys, seen_index, seen_record: seen, record, encrypted, .. } = self;
        let (key, file) = (record.key(), record.file.clone());
        let (hash, opening) = match action {
            Action::Remove | Action::DeleteRecord => (None, ResourceTransition::BeginRemoval),
            _ => (Some(record.file_hash.clone()), ResourceTransition::Claim(record)),
        };
        let record = RecordWrites {
            seen: seen.map(Into::into),
            upkeep: Vec::new(),
            opening: Some(Box::new(opening)),
        };
        let change = plan::VariableChange {
            record,
            keys,
            values: None,
            encrypted,
            items: None,
            readers: Vec::new(),
        };
        Step {
            hash,
            blocked_by: self.hindrance.map(|it| it.upgrade(ResourceKind::Variable, None, redactor)),
            seen_index,
            ..Step::new(key, &file, action, Change::Variable(change.into()))
        }
    }
}

impl Hindrance {
    fn upgrade(
        self,
        kind: ResourceKind,
        phase: Option<&JobPhase>,
        redactor: &Redactor,
    ) -> BlockReason {
        match self {
            Self::NoOwner => BlockReason::NoOwner,
            Self::OtherOwner(owner) => BlockReason::OtherOwner(owner),
            Self::Held(_) => BlockReason::Held(match phase {
                Some(JobPhase::Failed { reason, .. }) => Hold::Failed(redactor.redact(reason)),
                Some(&JobPhase::RolledBack { to_version }) => Hold::RolledBack { to_version },
                _ => Hold::OutcomeUnknown,
            }),
            Self::RemovesEveryJob => BlockReason::RemovesEveryJob,
            Self::RemovesTooMany { count, limit } => {
                BlockReason::RemovesTooMany { kind, count, limit }
            }
            Self::OlderCommit { applied } => BlockReason::OlderCommit { applied },
            Self::After { job, guard } => {
                BlockReason::After { resource: redactor.redact(job), guard }
            }
            Self::Suspended => BlockReason::Suspended,
        }
    }
}
