//! Builds the JSON of Nomad's API: what the state stores, plus the other fields that Nomad's
//! clients expect.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::agent::control::server::views;
use crate::agent::control::state::{JobEntry, State};
use crate::api::{ChildCounts, JobStub, JobSummary, SummarySubject};
use crate::model::{AllocatedTask, Allocation, Deployment, EvalStatus, Evaluation, List, Time};

/// Adds the fields of `more` to `base`, replacing those of the same name.
pub fn merge(base: &impl Serialize, more: Value) -> Value {
    let mut value = json!(base);
    if let (Value::Object(fields), Value::Object(more)) = (&mut value, more) {
        fields.extend(more);
    }
    value
}

pub fn timestamp(time: Time) -> String {
    time.to_timestamp().to_string()
}

/// A listing has thousands of these, so it is not built by `merge`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedJob {
    #[serde(flatten)]
    stub: JobStub,
    datacenters: List<String>,
    submit_time: Time,
    meta: Option<crate::model::Map<String>>,
}

pub fn job_stub(state: &State, entry: &JobEntry, with_meta: bool) -> ListedJob {
    let (job, mut stub) = (&entry.current.job, views::stub(state, entry));
    stub.job_summary.about = Some(summary_subject(state, entry));
    let (datacenters, meta) = (job.datacenters.clone(), with_meta.then(|| job.meta.clone()));
    ListedJob { stub, datacenters, submit_time: entry.current.submitted, meta }
}

pub fn job_summary(state: &State, entry: &JobEntry) -> JobSummary {
    JobSummary { about: Some(summary_subject(state, entry)), ..views::summary(state, entry) }
}

fn summary_subject(state: &State, entry: &JobEntry) -> Box<SummarySubject> {
    let (key, mut children) = (entry.current.job.key(), ChildCounts::default());
    for child in state.children(&key) {
        *match views::status(state, child) {
            "pending" => &mut children.pending,
            "running" => &mut children.running,
            _ => &mut children.dead,
        } += 1;
    }
    let (create_index, modify_index) = (entry.create_index, entry.modify_index);
    Box::new(SummarySubject {
        job_id: key.id,
        namespace: key.namespace,
        children,
        create_index,
        modify_index,
    })
}

/// An allocation with its job, and with its resources also in the older of Nomad's two formats.
pub fn full_allocation(state: &State, alloc: &Allocation) -> Value {
    let entry = state.entry(&alloc.job_key());
    let job =
        entry.and_then(|entry| Some(views::job(state, entry, entry.version_at(alloc.spec_index)?)));
    let (tasks, shared) = (&alloc.allocated_resources.tasks, &alloc.allocated_resources.shared);
    let resources = |tasks: &[&AllocatedTask], disk_mb: u64| {
        let sum =
            |part: fn(&AllocatedTask) -> u64| tasks.iter().map(|task| part(task)).sum::<u64>();
        json!({
            "CPU": sum(|task| task.cpu.cpu_shares),
            "Cores": sum(|task| task.cpu.reserved_cores.len() as u64),
            "MemoryMB": sum(|task| task.memory.memory_mb),
            "MemoryMaxMB": sum(|task| task.memory.memory_max_mb),
            "DiskMB": disk_mb,
        })
    };
    let group = job.as_ref().and_then(|job| job.group(&alloc.task_group));
    let network = shared.ports.first().map(|first| {
        let mode = group.map_or("host", |group| group.network_mode());
        [json!({"Mode": mode, "IP": first.host_ip, "DynamicPorts": shared.ports})]
    });
    let task_resources = tasks.iter().map(|(name, task)| (name.clone(), resources(&[task], 0)));
    let more = json!({
        "Job": job,
        "Resources": resources(&Vec::from_iter(tasks.values()), shared.disk_mb),
        "TaskResources": Map::from_iter(task_resources),
        "Metrics": {},
        // Nomad's clients expect a different format under this name.
        "Services": null,
    });
    let mut whole = merge(alloc, more);
    whole["AllocatedResources"]["Shared"]["Networks"] = json!(network);
    whole
}

pub fn evaluation(entry: &JobEntry, eval: &Evaluation) -> Value {
    let has_failures = !eval.placement_failures.is_empty() && eval.status != EvalStatus::Blocked;
    let blocked = entry.blocked_evaluation().filter(|_| has_failures);
    let more = json!({
        "Type": entry.current.job.kind(),
        "Priority": entry.current.job.priority(),
        "BlockedEval": blocked.map_or("", |blocked| &blocked.id),
        "ModifyTime": eval.create_time,
    });
    merge(eval, more)
}

pub fn deployment(state: &State, entry: &JobEntry, deployment: &Deployment) -> Value {
    let mut value = merge(deployment, json!({"JobCreateIndex": entry.create_index}));
    for name in deployment.task_groups.keys() {
        let own = state
            .allocs_of(entry)
            .filter(|it| it.deployment_id == deployment.id && it.task_group == *name);
        let canaries: Vec<_> =
            own.filter(|alloc| alloc.deployment_status.canary).map(|alloc| &alloc.id).collect();
        value["TaskGroups"][name]["PlacedCanaries"] = json!(canaries);
    }
    value
}
