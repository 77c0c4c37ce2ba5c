//! Decides the step for one job, from its file, its record and its state in the cluster.

use super::block_reason::BlockReason;
use super::intent::{Intent, PruneScope, WantedJob};
use super::observed::{JobDetail, Observed};
use super::options::PlanOptions;
use super::step::{Action, Cause, Fit, Step};
use super::{effects, nomad_rewrites};
use crate::api::record::{Commit, JobPhase, JobRecord};
use crate::model::{Deployment, DeploymentStatus, Job, JobKey, JobKind, TaskGroup, Time};
use crate::spec::diff;

pub struct Comparison<'a> {
    pub intent: &'a Intent,
    pub observed: &'a Observed,
    pub options: &'a PlanOptions,
    /// The time of the newest commit that any of the source's current jobs came from.
    pub newest_commit: Option<Time>,
}

impl Comparison<'_> {
    /// The step for a job that the source has, or `None` if there is nothing to do.
    pub fn for_wanted(&self, key: &JobKey, wanted: &WantedJob) -> Option<Step> {
        let stub = self.observed.jobs.get(key);
        let is_running = stub.is_some_and(|stub| !stub.stop);
        let record = self.observed.records.get(key);
        match record {
            Some(removed) if removed.phase == JobPhase::Removed && !is_running => {
                Some(self.submit(key, wanted, Cause::Source))
            }
            Some(record)
                if record.phase != JobPhase::Removed && record.owner != self.intent.owner =>
            {
                let allowed = self.options.adopt_from.as_ref() == Some(&record.owner);
                Some(self.take_over(
                    key,
                    wanted,
                    (!allowed).then(|| BlockReason::OtherOwner(record.owner.clone())),
                ))
            }
            Some(record) if record.phase != JobPhase::Removed => {
                self.for_owned(key, wanted, record)
            }
            _ if stub.is_some() => Some(self.take_over(
                key,
                wanted,
                (!self.options.adopt).then_some(BlockReason::NoOwner),
            )),
            _ => Some(self.submit(key, wanted, Cause::Source)),
        }
    }

    fn take_over(&self, key: &JobKey, wanted: &WantedJob, blocked_by: Option<BlockReason>) -> Step {
        let mut step = self.submit(key, wanted, Cause::Source);
        let ran_before =
            step.seen_record.as_ref().is_some_and(|theirs| has_run_once(wanted, theirs));
        if step.action == Action::Resubmit || ran_before {
            step = self.accept_as_is(step, Action::Adopt, JobPhase::Succeeded);
        }
        Step { blocked_by, ..step }
    }

    fn for_owned(&self, key: &JobKey, wanted: &WantedJob, record: &JobRecord) -> Option<Step> {
        let stub = self.observed.jobs.get(key);
        if let Some(submitted) = self.unrecorded_submission(wanted, record) {
            return self.keep(wanted, &submitted, Action::Await);
        }
        if record.spec_hash != wanted.spec_hash
            || matches!(record.phase, JobPhase::Submitting | JobPhase::Removing)
        {
            return Some(self.submit(key, wanted, Cause::Source));
        }
        let untouched = stub.is_some_and(|stub| stub.job_modify_index == record.job_index);
        let rollout = self.observed.details.get(key).and_then(|detail| rollout_of(detail, record));
        let rollout_is = |status| rollout.is_some_and(|rollout| rollout.status == status);
        let retry = || Some(self.submit(key, wanted, Cause::Retry));
        match &record.phase {
            _ if self.options.retry.contains(key) && record.phase != JobPhase::Succeeded => retry(),
            JobPhase::Succeeded if untouched || has_run_once(wanted, record) => {
                self.keep(wanted, record, Action::UpdateRecord)
            }
            JobPhase::Failed { .. } | JobPhase::Rolling
                if untouched && rollout_is(DeploymentStatus::Successful) =>
            {
                self.keep(
                    wanted,
                    &JobRecord { phase: JobPhase::Succeeded, ..record.clone() },
                    Action::UpdateRecord,
                )
            }
            JobPhase::Failed { transient: true, .. } => retry(),
            JobPhase::Failed { .. } | JobPhase::RolledBack { .. } => retry().map(|step| Step {
                blocked_by: record.phase.hold_reason().map(BlockReason::Held),
                ..step
            }),
            JobPhase::Rolling if rollout.is_some_and(|rollout| rollout.may_resume) => retry(),
            // A rollout that failed while no run was watching must be reported and held, and not
            // mistaken for drift.
            JobPhase::Rolling if untouched || rollout_is(DeploymentStatus::Failed) => {
                self.keep(wanted, record, Action::Await)
            }
            _ => Some(self.heal(key, wanted, record)),
        }
    }

    /// If an earlier run died just after it submitted the spec, this returns the record that it
    /// would have written. The plan then waits for that rollout. Submitting the spec again would
    /// race with the rollout's automatic revert, or be a second attempt after it.
    fn unrecorded_submission(&self, wanted: &WantedJob, record: &JobRecord) -> Option<JobRecord> {
        let was_interrupted =
            record.phase == JobPhase::Submitting && record.spec_hash == wanted.spec_hash;
        let detail = self
            .observed
            .details
            .get(&record.job)
            .filter(|_| was_interrupted && record.base_index > 0)?;
        let later =
            detail.deployments.iter().filter(|it| it.job_spec_modify_index > record.base_index);
        let first = later.min_by_key(|it| it.job_spec_modify_index);
        let mut submitted = JobRecord { phase: JobPhase::Rolling, ..record.clone() };
        if let Some(failed) = first.filter(|it| it.status == DeploymentStatus::Failed) {
            submitted.job_index = failed.job_spec_modify_index;
            return Some(submitted);
        }
        let was_stored = detail.job.job_modify_index() > record.base_index
            && self.submit(&record.job, wanted, Cause::Source).action == Action::Resubmit;
        was_stored.then(|| {
            // The version belongs to the earlier run's commit, which need not be this run's.
            let commit = record.revision.clone().map(|id| {
                let same = self.intent.commit.clone().filter(|commit| commit.id == id);
                same.unwrap_or(Commit { id, committed: record.committed, ..Commit::default() })
            });
            submitted.add_submission(&detail.job, commit.as_ref());
            submitted
        })
    }

    fn heal(&self, key: &JobKey, wanted: &WantedJob, record: &JobRecord) -> Step {
        let step = self.submit(key, wanted, Cause::Drift);
        match (step.action, &record.phase) {
            (Action::Resubmit, JobPhase::Succeeded) => {
                self.accept_as_is(step, Action::UpdateRecord, JobPhase::Succeeded)
            }
            _ => step,
        }
    }

    /// A step that leaves the job as it is, and updates the record for a moved file or changed
    /// settings. Returns `None` if there is nothing to update or wait for.
    fn keep(&self, wanted: &WantedJob, record: &JobRecord, action: Action) -> Option<Step> {
        let WantedJob { file, prune, after, .. } = wanted;
        let next = JobRecord {
            sensitive: self.intent.secrets.extend_fields(&record.sensitive, &wanted.job),
            file: file.clone(),
            prune: *prune,
            after: after.clone(),
            ..record.clone()
        };
        let is_needed =
            action == Action::Await || self.observed.records.get(&record.job) != Some(&next);
        is_needed.then(|| self.bare_step(action, next))
    }

    /// Accepts the job as the cluster has it, without submitting anything.
    fn accept_as_is(&self, step: Step, action: Action, phase: JobPhase) -> Step {
        let mut record = JobRecord { phase, ..step.record };
        self.observed.details.get(&step.job).iter().for_each(|it| record.set_baseline(&it.job));
        record.job_index = step.seen_index;
        Step { cause: step.cause, ..self.bare_step(action, record) }
    }

    fn submit(&self, key: &JobKey, wanted: &WantedJob, cause: Cause) -> Step {
        let seen_record = self.observed.records.get(key);
        let was_removed = seen_record
            .is_some_and(|it| matches!(it.phase, JobPhase::Removed | JobPhase::Removing));
        let live = self.observed.details.get(key).map(|detail| canonical(&detail.job));
        let live = live.filter(|live| !(live.is_stopped() && was_removed));
        let mut spec = wanted.job.clone();
        if let Some(live) = &live {
            leave_counts_to_autoscaler(&mut spec, live, &wanted.autoscaled);
        }
        let full = canonical(&spec);
        let live = live.map(|live| nomad_rewrites::undo(live, &full));
        let mut fields =
            live.as_ref().map_or_else(|| diff::of_new(&spec), |live| diff::between(live, &full));
        let action = match &live {
            None => Action::Create,
            Some(_) if fields.is_empty() && cause != Cause::Retry => Action::Resubmit,
            Some(_) => Action::Update,
        };
        let effects = effects::of_change(
            live.as_ref().filter(|live| !live.is_stopped()),
            Some(&full),
            &fields,
        );
        let secrets = &self.intent.secrets;
        let (sensitive, supplied) =
            seen_record.map(|it| (&it.sensitive[..], &it.supplied[..])).unwrap_or_default();
        secrets.mask(&mut fields, sensitive);
        let record = JobRecord {
            job: key.clone(),
            owner: self.intent.owner.clone(),
            spec_hash: wanted.spec_hash.clone(),
            job_index: 0,
            base_index: self.observed.jobs.get(key).map_or(0, |stub| stub.job_modify_index),
            revision: self.intent.revision(),
            committed: self.intent.committed(),
            file: wanted.file.clone(),
            phase: JobPhase::Submitting,
            runs_once: spec.kind().is_batch() && !spec.is_launcher(),
            prune: wanted.prune,
            after: wanted.after.clone(),
            sensitive: secrets.fields_to_record(&full, &fields, sensitive),
            supplied: secrets.for_public_output().fields_to_record(&full, &fields, supplied),
            autoscaled: autoscaled_groups(wanted),
            unscaled_hash: None,
            suspended: seen_record.is_some_and(|record| record.suspended),
            history: seen_record.map(|record| record.history.clone()).unwrap_or_default(),
            index: seen_record.map_or(0, |record| record.index),
        };
        let risks = effects::risks(&full, &effects, secrets);
        Step { cause, fields, effects, risks, spec: Some(spec), ..self.bare_step(action, record) }
    }

    fn bare_step(&self, action: Action, record: JobRecord) -> Step {
        Step {
            job: record.job.clone(),
            action,
            cause: Cause::Source,
            fields: Vec::new(),
            effects: Vec::new(),
            risks: Vec::new(),
            fit: Fit::NotChecked,
            blocked_by: None,
            waits_for: Vec::new(),
            spec: None,
            seen_index: self.observed.jobs.get(&record.job).map_or(0, |stub| stub.job_modify_index),
            seen_record: self.observed.records.get(&record.job).cloned(),
            record,
        }
    }

    /// The step for a job that the source owns and no longer has.
    pub fn for_unwanted(&self, record: &JobRecord, warnings: &mut Vec<String>) -> Option<Step> {
        let destroying = match &self.intent.scope {
            PruneScope::WholeSource => false,
            PruneScope::Destroy { file }
                if file.as_ref().is_none_or(|file| *file == record.file) =>
            {
                true
            }
            PruneScope::Destroy { .. } | PruneScope::OneFile => return None,
        };
        let stub = self.observed.jobs.get(&record.job);
        let action = match (stub, &record.phase) {
            // Somebody started the job again after trueup removed it, so the source does not own
            // it.
            (Some(stub), JobPhase::Removed) if !stub.stop => Action::DeleteRecord,
            (Some(_), JobPhase::Removed) => return None,
            // The record is kept, because nothing else can tell a rerun of an old pipeline that a
            // later commit has been applied.
            (None, JobPhase::Removed) if !destroying && record.committed > self.newest_commit => {
                return None;
            }
            (None, _) => Action::DeleteRecord,
            _ if destroying => Action::Remove,
            _ if self.intent.is_excluded(&record.file) == Some(true) => Action::Release,
            // The file exists but holds no job. An editor may be in the middle of saving it.
            _ if self.intent.is_excluded(&record.file).is_some() => {
                let JobRecord { job, file, .. } = record;
                warnings.push(format!(
                    "{job} is kept, though {file} gives no job now; delete the file to remove it"
                ));
                return None;
            }
            _ if record.prune => Action::Remove,
            _ => {
                warnings.push(format!(
                    "{} has no job file any more, and is kept because of prune = false",
                    record.job
                ));
                return None;
            }
        };
        let (revision, committed) = (self.intent.revision(), self.intent.committed());
        let mut step = self.bare_step(
            action,
            JobRecord { phase: JobPhase::Removing, revision, committed, ..record.clone() },
        );
        if let (Action::Remove, Some(stub)) = (action, stub) {
            step.effects = effects::of_removal(stub);
        }
        Some(step)
    }

    pub fn health_warning(&self, key: &JobKey, wanted: &WantedJob) -> Option<String> {
        let stub =
            self.observed.jobs.get(key).filter(|stub| !stub.stop && !stub.kind.is_batch())?;
        let minimum = |group: &TaskGroup| match (stub.kind, &group.scaling) {
            _ if wanted.autoscaled.contains(&group.name) => 0,
            (JobKind::Service, None) => group.count(),
            (JobKind::Service, Some(scaling)) => {
                group.count().min(scaling.min.unwrap_or(0).try_into().unwrap_or(0))
            }
            _ => 0,
        };
        let count = wanted
            .job
            .task_groups
            .iter()
            .map(minimum)
            .sum::<u32>()
            .max(stub.kind.is_system().into());
        let running = stub.running();
        (running < count).then(|| {
            format!("{key} is unchanged, but only {running} of {count} allocations are running")
        })
    }
}

/// A batch job runs once for each spec, even if the cluster has since forgotten that run.
fn has_run_once(wanted: &WantedJob, record: &JobRecord) -> bool {
    record.runs_once && record.spec_hash == wanted.spec_hash && record.phase == JobPhase::Succeeded
}

fn rollout_of<'a>(detail: &'a JobDetail, record: &JobRecord) -> Option<&'a Deployment> {
    let own = detail.deployments.iter().filter(|it| it.job_spec_modify_index == record.job_index);
    own.max_by_key(|deployment| deployment.create_index)
}

fn canonical(job: &Job) -> Job {
    let mut job = job.clone();
    job.canonicalize();
    job
}

fn autoscaled_groups(wanted: &WantedJob) -> Vec<String> {
    let has_policy =
        |it: &&TaskGroup| it.scaling.as_ref().is_some_and(|it| it.enabled != Some(false));
    let with_policy = wanted.job.task_groups.iter().filter(has_policy).map(|group| &group.name);
    with_policy.chain(&wanted.autoscaled).cloned().collect()
}

fn leave_counts_to_autoscaler(spec: &mut Job, live: &Job, listed: &[String]) {
    for group in &mut spec.task_groups {
        let Some(count) = live.group(&group.name).and_then(|live| live.count) else { continue };
        let written = group.count();
        if let Some(scaling) =
            group.scaling.as_mut().filter(|scaling| scaling.enabled != Some(false))
        {
            // An unset minimum defaults to the count. It is pinned to the written count, so that it
            // does not rise with the live one.
            let min = *scaling.min.get_or_insert(written.into());
            group.count = Some(count.min(scaling.max.unwrap_or(count)).max(min));
        } else if listed.contains(&group.name) {
            group.count = Some(count);
        }
    }
}
