//! Compares what a source wants with what a cluster has, and makes a `Plan`. Every choice is made
//! here, and `apply` carries out the same value that `plan` prints.

mod block_reason;
mod change_set;
mod compare;
mod effects;
mod guards;
mod intent;
mod nomad_rewrites;
mod observed;
mod options;
mod order;
mod shell;
mod step;
mod variable_change;
mod variable_record;
mod variables;

pub use block_reason::BlockReason;
pub use change_set::Plan;
pub use effects::{GroupEffect, Risk, Strategy};
pub use intent::{Intent, PruneScope, WantedJob, WantedVariable};
pub use observed::{JobDetail, Observed, SeenVariable, SeenVariables};
pub use options::PlanOptions;
pub use shell::shell_quote;
pub use step::{Action, Cause, Fit, Step};
pub use variable_change::VariableChange;
pub use variable_record::VariableRecord;

use crate::api::record::{JobPhase, JobRecord};
use crate::api::{GroupSummary, JobStub, JobSummary};
use crate::model::{JobKey, TaskGroup};

/// The jobs that must be read in full, because their record does not prove that they are in sync.
pub fn needs_detail<'a>(
    intent: &'a Intent,
    observed: &'a Observed,
) -> impl Iterator<Item = &'a JobKey> {
    let is_unproven = |(key, wanted): &(&JobKey, &WantedJob)| {
        let Some(stub) = observed.jobs.get(key) else { return false };
        !observed
            .records
            .get(key)
            .is_some_and(|record| proves_in_sync(record, &intent.owner, wanted, stub))
    };
    intent.jobs.iter().filter(is_unproven).map(|(key, _)| key)
}

/// Whether the record is for this owner and spec, its rollout succeeded, and nobody has written to
/// the job since.
pub fn proves_in_sync(record: &JobRecord, owner: &str, wanted: &WantedJob, stub: &JobStub) -> bool {
    record.owner == owner
        && record.spec_hash == wanted.spec_hash
        && record.job_index == stub.job_modify_index
        && record.phase == JobPhase::Succeeded
}

/// What applying `head` would do to a cluster that runs exactly `base`.
pub fn between(base: &Intent, head: &Intent) -> Plan {
    let mut observed = Observed::default();
    // A renamed source would otherwise show every job as another owner's.
    let base = Intent { owner: head.owner.clone(), ..base.clone() };
    for step in make(&base, &observed, &PlanOptions::default()).steps {
        let job = step.spec.unwrap_or_default();
        let running = |group: &TaskGroup| {
            let running = if job.kind().is_batch() { 0 } else { group.count() };
            (group.name.clone(), GroupSummary { running, ..GroupSummary::default() })
        };
        let job_summary =
            JobSummary { summary: job.task_groups.iter().map(running).collect(), outcome: None };
        observed.jobs.insert(
            step.job.clone(),
            JobStub { kind: job.kind(), job_summary, ..JobStub::default() },
        );
        observed
            .records
            .insert(step.job.clone(), JobRecord { phase: JobPhase::Succeeded, ..step.record });
        observed.details.insert(step.job, JobDetail { job, deployments: Vec::new() });
    }
    observed.variables = variables::as_if_applied(&base);
    make(head, &observed, &PlanOptions::default())
}

pub fn make(intent: &Intent, observed: &Observed, options: &PlanOptions) -> Plan {
    let mut plan =
        Plan { owner: intent.owner.clone(), commit: intent.commit.clone(), ..Plan::default() };
    let owned = observed.records.values().filter(|record| record.owner == intent.owner);
    let kept = owned.clone().filter(|record| record.phase != JobPhase::Removed);
    let newest_commit = kept.filter_map(|record| record.committed).max();
    let comparison = compare::Comparison { intent, observed, options, newest_commit };
    for record in owned.filter(|record| !intent.jobs.contains_key(&record.job)) {
        plan.steps.extend(comparison.for_unwanted(record, &mut plan.warnings));
    }
    for (key, wanted) in &intent.jobs {
        let step = comparison.for_wanted(key, wanted);
        if step.as_ref().is_none_or(|step| step.action == Action::UpdateRecord) {
            plan.unchanged += 1;
            plan.warnings.extend(comparison.health_warning(key, wanted));
        }
        plan.steps.extend(step);
    }
    guards::apply(&mut plan, intent, observed, options);
    order::link(&mut plan.steps);
    variables::add_to(&mut plan, intent, &observed.variables, options);
    plan
}
