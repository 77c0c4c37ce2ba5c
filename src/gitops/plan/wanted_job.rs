//! Decides the step for a job that the source has. It first brings the job's record up to date with
//! the facts, and then decides from the job's state.

use super::block_reason::{BlockReason, Hold};
use super::intent::{Intent, Scope, WantedJob};
use super::job_state::{Drift, JobState};
use super::observed::Observed;
use super::options::PlanOptions;
use super::planted::Fault;
use super::renames::{self, Inheritance};
use super::scaling;
use super::shell::shell_quote;
use super::step::{Action, Cause, Change, JobChange, RecordWrites, Step};
use super::submission::Submission;
use crate::api::record::{
    Attempt, Baseline, Commit, JobPhase, JobRecord, JobTransition, Next, Policy, Record,
};
use crate::api::{GroupSummary, JobStub};
use crate::model::{DeploymentStatus, Job, JobKey, JobKind, TaskGroup};
use crate::model::{JobSource, TextKind};
use crate::spec::diff::FieldPath;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

/// It keeps a record within a variable's size.
const MAX_ONCE_SENSITIVE: usize = 100;

pub struct WantedJobPlanner<'a> {
    intent: &'a Intent,
    observed: &'a Observed,
    options: &'a PlanOptions,
    key: &'a JobKey,
    wanted: &'a WantedJob,
    /// The job's record and its entry in the listing, which are looked up only once.
    seen: Option<&'a Arc<JobRecord>>,
    stub: Option<&'a JobStub>,
}

impl<'a> WantedJobPlanner<'a> {
    pub fn new(
        (key, wanted): (&'a JobKey, &'a WantedJob),
        intent: &'a Intent,
        observed: &'a Observed,
        options: &'a PlanOptions,
    ) -> Self {
        let (seen, stub) = (observed.records.get(key), observed.jobs.get(key).map(|it| &**it));
        Self { intent, observed, options, key, wanted, seen, stub }
    }

    fn record(&self) -> Option<&'a JobRecord> {
        self.seen.map(|it| &**it)
    }

    pub fn step(&self, warnings: &mut Vec<String>) -> Step {
        let Self { intent, observed, options, key, .. } = *self;
        let redact = |text: &dyn std::fmt::Display| options.redactor.redact(text);
        let (seen, stub) = (self.record(), self.stub);
        if let Some(unreadable) = observed.unreadable_record_of(key) {
            return self.refused(BlockReason::UnreadableRecord(redact(&unreadable.error)));
        }
        match seen {
            Some(record) if record.is_owned() => {
                match options.is_foreign(&record.policy.owner, &intent.owner) {
                    true => self.refused(BlockReason::OtherOwner(redact(&record.policy.owner))),
                    false => self.for_owned(Cow::Borrowed(record), Vec::new(), warnings),
                }
            }
            Some(_) if stub.is_some_and(|stub| stub.stop) => self.for_new(warnings),
            _ if stub.is_none() => self.for_new(warnings),
            _ if options.adopt => self.adopt(),
            _ => self.refused(BlockReason::NoOwner),
        }
    }

    /// What taking the job over would do, and why it is not done.
    fn refused(&self, reason: BlockReason) -> Step {
        Step { blocked_by: Some(reason), ..self.adopt() }
    }

    /// A job that matches is not submitted again, but its outcome is still to be seen.
    fn adopt(&self) -> Step {
        let Some(stored) = self.stored().filter(|_| self.submission().is_stored()) else {
            return self.submit(Cause::Source);
        };
        let attempt =
            Attempt { baseline: self.baseline(stored), ..self.attempt(JobPhase::Rolling) };
        let mut step = self.bare_step(Action::Adopt);
        writes(&mut step, |it| it.opening = Some(self.assume(self.policy(), attempt).into()));
        step
    }

    /// A batch job does not run again because its file has come back, or because it was renamed.
    fn for_new(&self, warnings: &mut Vec<String>) -> Step {
        let Self { intent, observed, options, key, wanted, .. } = *self;
        let own = self.record().filter(|it| it.policy.owner == intent.owner);
        let earlier_run = own
            .and_then(JobRecord::run_before_removal)
            .filter(|it| it.spec_hash == wanted.spec_hash);
        let inherited = match renames::inheritance(wanted, intent, observed, &options.redactor) {
            _ if options.retry.contains(key) => None,
            _ if earlier_run.is_some() => Some(JobPhase::Succeeded),
            Inheritance::Nothing => None,
            Inheritance::Outcome(phase) => Some(phase),
            Inheritance::Block(reason) => {
                return Step { blocked_by: Some(reason), ..self.submit(Cause::Source) };
            }
        };
        if inherited == Some(JobPhase::Succeeded) {
            warnings.push(format!("{key} is not run, because the same spec has succeeded before"));
        }
        let baseline = earlier_run.map(|it| it.baseline.clone()).unwrap_or_default();
        let attempt = inherited.map(|phase| Attempt { baseline, ..self.attempt(phase) });
        let upkeep = Vec::from_iter(attempt.map(|it| self.assume(self.policy(), it)));
        match JobRecord::after_all(self.record(), &upkeep).flatten() {
            Some(record) if !upkeep.is_empty() => {
                self.for_owned(Cow::Owned(record), upkeep, warnings)
            }
            _ => self.submit(Cause::Source),
        }
    }

    fn for_owned(
        &self,
        mut record: Cow<JobRecord>,
        mut upkeep: Vec<JobTransition>,
        warnings: &mut Vec<String>,
    ) -> Step {
        let is_taken_over = record.policy.owner != self.intent.owner;
        let catch_up: [fn(&Self, &JobRecord) -> Option<JobTransition>; 5] = [
            Self::settle_claim,
            Self::new_baseline,
            Self::missing_counts,
            Self::masked_reason,
            Self::new_policy,
        ];
        for fact in catch_up {
            if let Some(transition) = fact(self, &record)
                && let Next::Write(next) = JobRecord::next(Some(&record), &transition)
            {
                record = Cow::Owned(next);
                upkeep.push(transition);
            }
        }
        let mut step = self.decide(&record, warnings);
        if is_taken_over && !step.acts() {
            step.action = Action::Adopt;
        }
        writes(&mut step, |it| it.upkeep = upkeep);
        step
    }

    fn decide(&self, record: &JobRecord, warnings: &mut Vec<String>) -> Step {
        if record.attempt.spec_hash != self.wanted.spec_hash {
            warnings.extend(self.counts_left_alone(record));
            return self.submit(Cause::Source);
        }
        let is_asked = self.options.retry.contains(self.key) || record.is_retry_requested();
        let blocked = |cause, reason| Step { blocked_by: Some(reason), ..self.submit(cause) };
        let runs_once = record.attempt.runs_once;
        match JobState::of(record, self.observed) {
            JobState::InSync => match self.unchanged(warnings) {
                // The cluster may have given up on the service, and only a new version restarts it.
                step if step.action == Action::Verify && is_asked && self.stored().is_some() => {
                    self.submit(Cause::Retry)
                }
                // Some of it runs, and the rest may be waiting out a delay.
                step if is_asked && !self.wanted.job.kind().is_batch() => {
                    Step { action: Action::Verify, cause: Cause::Retry, ..step }
                }
                step => step,
            },
            JobState::Unsubmitted if self.is_retry(record) => self.submit(Cause::Retry),
            JobState::Removing | JobState::Removed | JobState::Unsubmitted => {
                self.submit(Cause::Source)
            }
            JobState::Unconfirmed | JobState::Drifted(_) if !runs_once => {
                let is_drift = record.attempt.phase != JobPhase::Submitting;
                self.submit(if is_drift { Cause::Drift } else { Cause::Source })
            }
            JobState::Retrying => self.submit(Cause::Retry),
            JobState::Recovered => self.bare_step(Action::Await),
            _ if is_asked => self.submit(Cause::Retry),
            JobState::Rolling => self.bare_step(Action::Await),
            JobState::Drifted(_) => blocked(Cause::Drift, BlockReason::HasRun),
            JobState::Unconfirmed => blocked(Cause::Retry, BlockReason::Held(Hold::OutcomeUnknown)),
            JobState::Held(Hold::OutcomeUnknown) if Fault::UnseenBatchJobRunsAgain.is_planted() => {
                self.submit(Cause::Drift)
            }
            JobState::Held(hold) => blocked(Cause::Retry, BlockReason::Held(hold)),
        }
    }

    fn counts_left_alone(&self, record: &JobRecord) -> Vec<String> {
        let note = |(group, live): (String, i64)| {
            let (key, written) = (self.key, self.wanted.job.group(&group)?.count());
            let is_new = *record.attempt.written_counts.get(&group)?.first()? != written;
            (is_new && live != i64::from(written)).then(|| format!("group {group} of {key} has been scaled to {live}, so its new count of {written} is not applied"))
        };
        self.scaled_counts(self.stored()).into_iter().filter_map(note).collect()
    }

    /// Whether the claim was for another try at the spec before it.
    fn is_retry(&self, record: &JobRecord) -> bool {
        let before =
            record.attempt.last_settled().filter(|it| it.spec_hash == self.wanted.spec_hash);
        before.is_some_and(|it| !matches!(it.phase, JobPhase::Succeeded | JobPhase::Removed))
    }

    /// Works out what became of a write that an earlier run announced.
    fn settle_claim(&self, record: &JobRecord) -> Option<JobTransition> {
        let attempt = Some(&record.attempt).filter(|it| it.is_in_flight())?;
        let is_for_wanted =
            attempt.phase == JobPhase::Submitting && attempt.spec_hash == self.wanted.spec_hash;
        if is_for_wanted {
            return (JobState::of(record, self.observed) == JobState::Unconfirmed)
                .then(|| self.unrecorded_submission(attempt))?;
        }
        // The source is back at the spec before the claim. A hold on that spec, or the fact that it
        // has run, must not be lost to a write that was never made.
        let before = attempt.last_settled().filter(|it| it.spec_hash == self.wanted.spec_hash)?;
        let is_unwritten =
            self.stored().is_none_or(|it| it.job_modify_index() == attempt.base_index);
        let matters = match before.phase {
            JobPhase::Removed => false,
            JobPhase::Failed { .. } | JobPhase::RolledBack { .. } => true,
            _ => before.runs_once,
        };
        (is_unwritten && matters).then(|| self.assume(record.policy.clone(), before.clone()))
    }

    /// The write that a run missed if it died just after it submitted the spec. Submitting again
    /// would race with the rollout's automatic revert, or be a second attempt after it.
    fn unrecorded_submission(&self, claim: &Attempt) -> Option<JobTransition> {
        let detail = self.observed.details.get(self.key)?;
        let later =
            detail.deployments.iter().filter(|it| it.job_spec_modify_index > claim.base_index);
        let first = later.min_by_key(|it| it.job_spec_modify_index);
        let baseline = match first.filter(|it| it.status == DeploymentStatus::Failed) {
            Some(failed) if failed.job_spec_modify_index != detail.job.job_modify_index() => {
                Baseline { job_index: failed.job_spec_modify_index, ..Baseline::default() }
            }
            _ if self.submission().is_stored() => self.baseline(&detail.job),
            _ => return None,
        };
        // The version belongs to the earlier run's commit, which need not be this run's.
        let commit = claim.revision.clone().map(|id| {
            let same = self.intent.commit.clone().filter(|commit| commit.id == id);
            same.unwrap_or(Commit { id, committed: claim.committed, ..Commit::default() })
        });
        Some(JobTransition::Submitted {
            spec_hash: claim.spec_hash.clone(),
            baseline,
            commit,
            undid_drift: false,
        })
    }

    /// The job has a new version that still matches the spec, as after an autoscaler's change.
    fn new_baseline(&self, record: &JobRecord) -> Option<JobTransition> {
        let (attempt, stored) = (&record.attempt, self.stored()?);
        let autoscaled = self.wanted.autoscaled_groups();
        let is_current = attempt.baseline.job_index == stored.job_modify_index();
        let may_move = match JobState::of(record, self.observed) {
            JobState::InSync | JobState::Drifted(Drift::Changed) => true,
            JobState::Rolling => is_current || attempt.has_content_of(stored),
            _ => false,
        };
        let is_due = attempt.spec_hash == self.wanted.spec_hash
            && may_move
            && !(is_current && attempt.autoscaled == autoscaled);
        if !is_due {
            return None;
        }
        let is_intact = attempt.autoscaled == autoscaled && attempt.has_content_of(stored);
        let baseline = match is_intact || self.submission().is_stored() {
            true => self.baseline(stored),
            // A count that was left to an autoscaler no longer is, so the job has drifted.
            false if attempt.autoscaled != autoscaled && !attempt.runs_once => Baseline::default(),
            false => return None,
        };
        let attempt = Attempt { baseline, autoscaled, ..attempt.clone() };
        Some(self.assume(record.policy.clone(), attempt))
    }

    /// A group has come to be autoscaled with no change to the spec, or an earlier release wrote the record.
    fn missing_counts(&self, record: &JobRecord) -> Option<JobTransition> {
        let written_counts = scaling::written_counts(self.wanted, None, None);
        let is_due = record.attempt.spec_hash == self.wanted.spec_hash
            && record.attempt.phase == JobPhase::Succeeded
            && written_counts.keys().ne(record.attempt.written_counts.keys());
        is_due.then(|| {
            self.assume(record.policy.clone(), Attempt { written_counts, ..record.attempt.clone() })
        })
    }

    /// A failure's reason may quote a value that was not known to be secret when it was recorded.
    fn masked_reason(&self, record: &JobRecord) -> Option<JobTransition> {
        let JobPhase::Failed { reason, transient } = record.attempt.phase.clone() else {
            return None;
        };
        let redactor = &self.options.redactor;
        let masked = redactor.redact(&reason);
        // A secret that is part of the mask itself would be masked again by every pass.
        let is_due = masked != reason && redactor.redact(&masked) == masked;
        let job_index = record.attempt.baseline.job_index;
        is_due.then_some(JobTransition::Failed { job_index, reason: masked, transient })
    }

    fn new_policy(&self, record: &JobRecord) -> Option<JobTransition> {
        Some(self.policy()).filter(|it| *it != record.policy).map(JobTransition::SetPolicy)
    }

    /// An unchanged service with too few allocations is a warning. If it has none, the pass must
    /// see it come up, or fail.
    fn unchanged(&self, warnings: &mut Vec<String>) -> Step {
        let stub = self.stub.filter(|it| !it.stop && !it.kind.is_batch());
        let (running, minimum) = stub.map_or((0, 0), |it| (it.running(), self.minimum_running()));
        // An autoscaler may have set any count, but what it has set must run.
        let groups =
            self.stored().filter(|_| stub.is_some()).into_iter().flat_map(|it| &it.task_groups);
        let minimum =
            if running == 0 { minimum.max(groups.map(TaskGroup::count).sum()) } else { minimum };
        let is_down =
            (running == 0 && minimum > 0) || stub.is_some_and(|it| self.wanted.has_dead_group(it));
        let is_in_doubt =
            is_down || stub.is_some_and(|it| it.has_inputs_in_flux || self.is_rolling_unseen());
        let any = |count: fn(&GroupSummary) -> u32| {
            stub.is_some_and(|it| it.job_summary.summary.values().any(|group| count(group) > 0))
        };
        // A retry is no remedy for what is starting, or for what the pass waits to see start.
        let is_on_its_way =
            any(|it| it.starting) || (is_in_doubt && (any(|it| it.queued) || !any(|it| it.failed)));
        // A watcher reports a job's health by itself, and only once.
        if running < minimum
            && !is_on_its_way
            && self.options.watch.is_none()
            && !self.options.retry.contains(self.key)
        {
            let (key, quoted) = (self.key, shell_quote(&self.key.to_string()).to_string());
            warnings.push(format!("{key} is unchanged, but only {running} of {minimum} allocations are running; --retry {quoted} starts it again"));
        }
        self.bare_step(if is_in_doubt { Action::Verify } else { Action::UpdateRecord })
    }

    /// Whether somebody else has submitted the same spec, and its rollout has not succeeded. What
    /// runs may then be only what it replaces. An autoscaler's change replaces nothing.
    fn is_rolling_unseen(&self) -> bool {
        let seen = self.record().map(|it| it.attempt.baseline.job_index);
        let is_unproven = |it: &Job| it.stable != Some(true) && seen != Some(it.job_modify_index());
        self.wanted.autoscaled_groups().is_empty() && self.stored().is_some_and(is_unproven)
    }

    fn minimum_running(&self) -> u32 {
        let WantedJob { job, autoscaled, .. } = self.wanted;
        let minimum = |group: &TaskGroup| match (job.kind(), &group.scaling) {
            _ if autoscaled.contains(&group.name) => 0,
            (JobKind::Service, None) => group.count(),
            (JobKind::Service, Some(scaling)) => {
                group.count().min(scaling.min.unwrap_or(0).try_into().unwrap_or(0))
            }
            _ => 0,
        };
        let is_everywhere =
            job.kind().is_system() && job.task_groups.iter().any(|it| it.count() > 0);
        job.task_groups.iter().map(minimum).sum::<u32>().max(is_everywhere.into())
    }

    fn submit(&self, cause: Cause) -> Step {
        let (seen, secrets) = (self.record(), &self.intent.secrets);
        let submission = self.submission();
        let (effects, risks) = submission.effects(secrets);
        let action = match &submission.live {
            None => Action::Create,
            Some(_) if submission.is_stored() && cause != Cause::Retry => Action::Resubmit,
            Some(_) => Action::Update,
        };
        let Submission { spec, full, mut fields, .. } = submission;
        let Policy { sensitive, once_sensitive, supplied, passed, .. } =
            seen.map(|it| it.policy.clone()).unwrap_or_default();
        // Unless the last attempt is what runs, the cluster may be at any earlier version.
        let is_settled =
            cause != Cause::Drift && seen.is_some_and(|it| it.attempt.phase == JobPhase::Succeeded);
        let earlier = [&sensitive[..], if is_settled { &[] } else { &once_sensitive }].concat();
        let recorded_index = seen.map(|it| it.attempt.baseline.job_index);
        let hidden = match self.stored().map(Job::job_modify_index) == recorded_index {
            true => earlier.clone(),
            false => FieldPath::wherever_in(&fields, &earlier),
        };
        secrets.mask(&mut fields, &hidden);
        let now_sensitive = secrets.fields_to_record(&full, &fields, &earlier);
        let dropped =
            sensitive.iter().chain(&once_sensitive).filter(|it| !now_sensitive.contains(it));
        let policy = Policy {
            once_sensitive: dropped.take(MAX_ONCE_SENSITIVE).cloned().collect(),
            sensitive: now_sensitive,
            supplied: secrets.for_public_output().fields_to_record(&full, &fields, &supplied),
            passed: secrets.passed().fields_to_record(&full, &fields, &passed),
            ..self.policy()
        };
        let mut step = Step { cause, ..self.bare_step(action) };
        let attempt = Attempt { base_index: step.seen_index, ..self.attempt(JobPhase::Submitting) };
        // Another run's write may still be on its way. A new version makes its compare-and-set fail.
        let overtakes = seen.map(|it| &it.attempt).is_some_and(|it| {
            it.is_in_flight()
                && (it.phase == JobPhase::Removing || it.spec_hash != attempt.spec_hash)
        });
        let forces_version = cause == Cause::Retry || (overtakes && !attempt.runs_once);
        if let Some(change) = step.job_mut() {
            change.record.opening =
                Some(JobTransition::Claim { job: self.key.clone(), policy, attempt }.into());
            change.changes_type = self.stored().is_some_and(|it| !it.has_type_of(&spec));
            change.source = self.wanted.source.as_ref().map(|it| self.masked(it));
            (change.spec, change.forces_version) = (Some(spec.into()), forces_version);
            (change.fields, change.effects, change.risks) = (fields, effects, risks);
        }
        step
    }

    /// Whoever may read the job may read its source, so this masks as much as a record does.
    fn masked(&self, source: &JobSource) -> JobSource {
        let mask = |text: &str| {
            self.options
                .redactor
                .redact_for_record(self.intent.secrets.redact_as(text, TextKind::Config))
                .to_string()
        };
        JobSource {
            text: mask(&source.text).into(),
            variables: mask(&source.variables),
            is_json: source.is_json,
        }
    }

    fn bare_step(&self, action: Action) -> Step {
        let seen = self.seen.cloned();
        let change = JobChange {
            record: RecordWrites { seen, ..RecordWrites::default() },
            runs_once: self.wanted.runs_once(),
            ..JobChange::default()
        };
        Step {
            hash: Some(self.wanted.spec_hash.clone()),
            seen_index: self.stub.map_or(0, |stub| stub.job_modify_index),
            ..Step::new(self.key.into(), &self.wanted.file, action, Change::Job(change.into()))
        }
    }

    fn stored(&self) -> Option<&Job> {
        self.observed.details.get(self.key).map(|detail| &detail.job)
    }

    /// A job that trueup has stopped is shown as created again, and not as changed.
    fn submission(&self) -> Submission {
        let phase = self.record().map(|record| &record.attempt.phase);
        let was_removed = matches!(phase, Some(JobPhase::Removed | JobPhase::Removing));
        let stored = self.stored().filter(|it| !(it.is_stopped() && was_removed));
        Submission::new(self.wanted, stored, &self.scaled_counts(stored))
    }

    /// A new job starts with the counts that it had under its old name.
    fn scaled_counts(&self, stored: Option<&Job>) -> BTreeMap<String, i64> {
        let Self { observed, key, wanted, .. } = *self;
        let renamed = || {
            let old = &wanted.moved_from.as_ref()?.job;
            Some((old, &observed.details.get(old)?.job))
        };
        let live = stored.map(|job| (key, job)).or_else(renamed);
        let scaled =
            live.map(|(key, job)| scaling::scaled_counts(wanted, job, observed.record(key)));
        scaled.unwrap_or_default()
    }

    fn baseline(&self, stored: &Job) -> Baseline {
        Baseline::of(stored, &self.wanted.autoscaled_groups())
    }

    fn assume(&self, policy: Policy, attempt: Attempt) -> JobTransition {
        JobTransition::Assume { job: self.key.clone(), policy, attempt }
    }

    fn policy(&self) -> Policy {
        let Self { intent, wanted, .. } = *self;
        let earlier = self.record().map(|it| it.policy.clone()).unwrap_or_default();
        // A rollback returns the job, and leaves its settings as the latest commit has them.
        let keeps_settings =
            self.options.is_rollback && self.record().is_some_and(JobRecord::is_owned);
        let (file, prune, after) = match keeps_settings {
            true => (earlier.file, earlier.prune, earlier.after),
            false => (
                wanted.file.clone(),
                wanted.prune || self.options.is_rollback,
                wanted.after.clone(),
            ),
        };
        Policy {
            owner: intent.owner.clone(),
            file,
            is_instance: if keeps_settings { earlier.is_instance } else { wanted.is_instance },
            prune,
            after,
            sensitive: intent.secrets.extend_fields(&earlier.sensitive, &wanted.job),
            once_sensitive: earlier.once_sensitive,
            supplied: earlier.supplied,
            passed: intent.secrets.passed().extend_fields(&earlier.passed, &wanted.job),
            successors: Vec::new(),
            provisional: earlier.provisional && intent.scope != Scope::WholeSource,
        }
    }

    fn attempt(&self, phase: JobPhase) -> Attempt {
        Attempt {
            number: self.record().map_or(0, |it| it.attempt.number) + 1,
            spec_hash: self.wanted.spec_hash.clone(),
            revision: self.intent.revision(),
            committed: self.intent.committed(),
            phase,
            runs_once: self.wanted.runs_once(),
            autoscaled: self.wanted.autoscaled_groups(),
            written_counts: scaling::written_counts(self.wanted, self.stored(), self.record()),
            ..Attempt::default()
        }
    }
}

fn writes(step: &mut Step, set: impl FnOnce(&mut RecordWrites<JobRecord, JobTransition>)) {
    if let Some(change) = step.job_mut() {
        set(&mut change.record);
    }
}
