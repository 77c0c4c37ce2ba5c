//! Plans one revision against another, without a cluster.

use std::collections::BTreeMap;

use super::change_set::Plan;
use super::draft::Draft;
use super::intent::{Intent, Scope};
use super::observed::SeenObject;
use super::observed::{JobDetail, Observed, SeenVariable, SeenVolume};
use super::options::PlanOptions;
use super::step::{Change, ResourceWrites};
use crate::api::record::{
    Baseline, JobRecord, JobTransition, Record, ResourceRecord, ResourceTransition,
};
use crate::api::{GroupSummary, JobStub, JobSummary};
use crate::model::{DynamicVolume, Job, TaskGroup};

/// What applying `head` would do to a cluster that runs exactly `base`.
pub fn between(base: &Intent, head: &Intent, options: &PlanOptions) -> Plan {
    // A renamed source would otherwise show every job as another owner's.
    let base = Intent {
        owner: head.owner.clone(),
        scope: Scope::WholeSource,
        only_file: None,
        only_jobs: Default::default(),
        siblings: Default::default(),
        ..base.clone()
    };
    let options = &PlanOptions { ignore_windows: true, ..options.clone() };
    Draft::new(head, &as_if_applied(&base, options), options).finish(BTreeMap::new(), Vec::new())
}

fn as_if_applied(intent: &Intent, options: &PlanOptions) -> Observed {
    let mut observed = Observed::default();
    for step in
        Draft::new(intent, &Observed::default(), options).finish(BTreeMap::new(), Vec::new()).steps
    {
        let hash = step.hash.unwrap_or_default();
        match step.change {
            Change::Job(change) => {
                let job = change.spec.unwrap_or_default();
                let rollout = [
                    JobTransition::Submitted {
                        spec_hash: hash,
                        baseline: Baseline::default(),
                        commit: None,
                        undid_drift: false,
                    },
                    JobTransition::Succeeded { job_index: 0 },
                ];
                let transitions =
                    Vec::from_iter(change.record.opening.map(|it| *it).into_iter().chain(rollout));
                let record = JobRecord::after_all(None, &transitions).flatten();
                record.into_iter().for_each(|it| observed.records.insert(job.key(), it.into()));
                observed.jobs.insert(job.key(), running(&job).into());
                observed
                    .details
                    .insert(job.key(), JobDetail { job: *job, deployments: Vec::new() });
            }
            Change::Volume(change) => {
                let volume = change.spec.map(|it| DynamicVolume {
                    modify_index: 1,
                    requested_node: Some(it.node_id.clone()),
                    ..it
                });
                observed
                    .volumes
                    .insert(step.key, SeenVolume { record: written(change.record, hash), volume });
            }
            Change::Object(change) => {
                let seen = SeenObject {
                    record: written(change.record, hash),
                    object: change.spec,
                    index: 1,
                    denial: None,
                };
                observed.objects.insert(step.key, seen);
            }
            Change::Variable(change) => {
                let record = written(change.record, hash);
                let seen = SeenVariable {
                    record,
                    index: 1,
                    items: change.items,
                    ..SeenVariable::default()
                };
                observed.variables.insert(step.key, seen);
            }
        }
    }
    observed
}

fn written(writes: ResourceWrites, file_hash: String) -> Option<ResourceRecord> {
    let written = ResourceTransition::Written { file_hash, index: 1 };
    ResourceRecord::after_all(
        None,
        &Vec::from_iter(writes.opening.map(|it| *it).into_iter().chain([written])),
    )
    .flatten()
}

fn running(job: &Job) -> JobStub {
    let summary = |group: &TaskGroup| {
        let running = if job.kind().is_batch() { 0 } else { group.count() };
        (group.name.clone(), GroupSummary { running, ..GroupSummary::default() })
    };
    let job_summary = JobSummary {
        summary: job.task_groups.iter().map(summary).collect(),
        ..JobSummary::default()
    };
    let has_sticky_data = !job.is_launcher() && job.task_groups.iter().any(TaskGroup::is_sticky);
    JobStub {
        kind: job.kind(),
        node_pool: job.node_pool().to_owned(),
        job_summary,
        has_sticky_data,
        ..JobStub::default()
    }
}
