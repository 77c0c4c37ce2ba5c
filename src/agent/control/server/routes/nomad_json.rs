//! Builds the JSON of Nomad's API: what the state stores, plus the other fields that Nomad's
//! clients expect.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::agent::control::server::views;
use crate::agent::control::state::{JobEntry, State};
use crate::model::{AllocatedTask, Allocation, Deployment, EvalStatus, Evaluation, Time};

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

pub fn job_stub(state: &State, entry: &JobEntry, with_meta: bool) -> Value {
    let job = &entry.current.job;
    let more = json!({
        "Datacenters": job.datacenters,
        "NodePool": job.node_pool(),
        "SubmitTime": entry.current.submitted,
        "Meta": with_meta.then_some(&job.meta),
    });
    let mut stub = merge(&views::stub(state, entry), more);
    stub["JobSummary"] = merge(&stub["JobSummary"], summary_fields(state, entry));
    stub
}

pub fn job_summary(state: &State, entry: &JobEntry) -> Value {
    merge(&views::summary(state, entry), summary_fields(state, entry))
}

fn summary_fields(state: &State, entry: &JobEntry) -> Value {
    let key = entry.current.job.key();
    let children =
        |status| state.children(&key).filter(|child| views::status(state, child) == status).count();
    json!({
        "JobID": key.id,
        "Namespace": key.namespace,
        "Children": {
            "Pending": children("pending"),
            "Running": children("running"),
            "Dead": children("dead"),
        },
        "CreateIndex": entry.create_index,
        "ModifyIndex": entry.modify_index,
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
