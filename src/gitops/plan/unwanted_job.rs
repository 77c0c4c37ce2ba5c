//! Decides the step for a job that the source has a record of, and no longer wants.

use super::effects::{self, Risk};
use super::intent::{Intent, Scope};
use super::observed::Observed;
use super::options::PlanOptions;
use super::step::{Action, Change, JobChange, RecordWrites, Step};
use crate::api::record::{JobPhase, JobRecord, JobTransition, Policy, Stamp};
use crate::model::Nanos;

/// No request takes this long, so a write that was announced earlier will never be made.
const IN_FLIGHT_LIMIT: Nanos = Nanos::from_mins(10);
/// How long a batch job's success is remembered after its removal, in case its file comes back.
const RUN_MEMORY: Nanos = Nanos::from_mins(30 * 24 * 60);

pub fn may_still_land(announced: Stamp, options: &PlanOptions) -> bool {
    options.now - announced.time < IN_FLIGHT_LIMIT
}

pub fn step(
    record: &JobRecord,
    intent: &Intent,
    observed: &Observed,
    options: &PlanOptions,
    warnings: &mut Vec<String>,
) -> Step {
    let JobRecord { job, policy, attempt, .. } = record;
    let stub = observed.jobs.get(job);
    let seen_index = stub.map_or(0, |stub| stub.job_modify_index);
    let (revision, committed) = (intent.revision(), intent.committed());
    let is_destroying = intent.scope == Scope::Destroy;
    let removal = JobTransition::BeginRemoval {
        job_index: seen_index,
        revision,
        committed,
        forgets_run: is_destroying,
    };
    let remembers_run = record.run_before_removal().is_some();
    let is_protected = !is_destroying && (!policy.prune || intent.protects(job));
    let was_never_there = stub.is_none()
        && attempt.is_in_flight()
        && attempt.last_settled().is_none_or(|it| it.phase == JobPhase::Removed);
    let is_excluded = intent.is_excluded(job, policy);
    let mut upkeep = Vec::new();
    let mut keep = |why: String| {
        warnings.extend(stub.map(|_| why));
        Action::UpdateRecord
    };
    let action = match (&attempt.phase, stub) {
        (JobPhase::Removed, _) if remembers_run && is_destroying => Action::DeleteRecord,
        (JobPhase::Removed, None)
            if remembers_run && options.now - record.stamp.time < RUN_MEMORY =>
        {
            Action::UpdateRecord
        }
        (JobPhase::Removed, Some(stub)) if stub.stop => Action::UpdateRecord,
        // The job is gone, or somebody has started it again and the source does not own it.
        (JobPhase::Removed, _) => Action::DeleteRecord,
        // A pull request is often closed while its apply runs, and a later pass finishes the removal.
        _ if was_never_there
            && intent.preview.is_some()
            && may_still_land(record.stamp, options) =>
        {
            upkeep.extend((attempt.phase == JobPhase::Submitting).then(|| removal.clone()));
            Action::UpdateRecord
        }
        _ if is_destroying && was_never_there => Action::DeleteRecord,
        _ if is_destroying => Action::Remove,
        // Nothing is left to release, and only the record says that the job has run.
        (_, None) if attempt.runs_once && is_excluded.is_some() => Action::UpdateRecord,
        _ if is_excluded == Some(true) => Action::Release,
        _ if is_excluded.is_some() && intent.unread.is_some() => keep(format!(
            "{job} is kept, because not all of the source was read, though {} no longer defines a \
             job",
            policy.file
        )),
        // The file exists but holds no job. An editor may be in the middle of saving it.
        _ if is_excluded.is_some() => keep(format!(
            "{job} is kept, though {} no longer defines a job; delete the file to remove the job",
            policy.file
        )),
        // A slower run may still create the job, and it must then have an owner who stops it.
        _ if was_never_there && may_still_land(record.stamp, options) => {
            upkeep.extend((attempt.phase == JobPhase::Submitting).then(|| removal.clone()));
            Action::UpdateRecord
        }
        _ if was_never_there => Action::DeleteRecord,
        // A batch job's record is kept, since nothing else says that it has run.
        (_, None) if is_protected && !attempt.runs_once => Action::DeleteRecord,
        (JobPhase::Removing, Some(stub)) if stub.stop => Action::Remove,
        _ if is_protected => {
            let protected = Policy { prune: false, ..policy.clone() };
            upkeep.extend(policy.prune.then_some(JobTransition::SetPolicy(protected)));
            keep(format!("{job} has no job file any more, and is kept because of prune = false"))
        }
        _ => Action::Remove,
    };
    let opening = match action {
        Action::Remove => Some(removal),
        Action::Release | Action::DeleteRecord => Some(JobTransition::Delete),
        _ => None,
    };
    let stopped = stub.filter(|_| action == Action::Remove);
    // Nobody who renames a job or rolls it back means to lose its data, and the old name finds it again.
    let keeps_data = options.is_rollback
        || (!is_destroying && intent.namesakes_of(job, &policy.file).next().is_some());
    let risks = match stopped.filter(|it| it.has_sticky_data) {
        Some(_) if keeps_data => {
            let stored = observed.details.get(job).into_iter().flat_map(|it| &it.job.task_groups);
            stored
                .filter(|it| it.is_sticky())
                .map(|it| Risk::LeavesStickyData { group: it.name.clone() })
                .collect()
        }
        Some(_) => vec![Risk::DeletesStickyData],
        None => Vec::new(),
    };
    let change = JobChange {
        record: RecordWrites {
            seen: Some(record.clone().into()),
            upkeep,
            opening: opening.map(Box::new),
        },
        runs_once: attempt.runs_once,
        stops_launches: is_destroying
            && stopped.is_some_and(|it| it.periodic || it.parameterized_job),
        effects: stopped.map(|it| effects::of_removal(it)).unwrap_or_default(),
        risks,
        ..JobChange::default()
    };
    Step { seen_index, ..Step::new(job.into(), &policy.file, action, Change::Job(change.into())) }
}
