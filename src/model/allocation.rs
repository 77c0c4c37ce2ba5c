//! An allocation: one copy of a task group, placed on one node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::VolumeId;
use super::input_status::{InputStatus, Readiness};
use super::{
    AllocId, DeploymentId, DiskId, EvalId, JobKey, MissedDeadline, NodeId, RescheduleTracker,
    ServiceInstance, TaskPhase, TaskState, Time, null_as_default, rfc3339,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DesiredStatus {
    #[default]
    Run,
    Stop,
    Evict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientStatus {
    #[default]
    Pending,
    Running,
    Complete,
    Failed,
    Lost,
    Unknown,
}

impl ClientStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Lost)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: AllocId,
    #[serde(rename = "EvalID")]
    pub eval_id: EvalId,
    /// `job.group[slot]`
    pub name: String,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub task_group: String,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub node_name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub allocated_resources: AllocatedResources,
    pub desired_status: DesiredStatus,
    pub desired_description: String,
    pub client_status: ClientStatus,
    pub client_description: String,
    /// It runs and waits for nothing, so its description explains no delay. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_steady: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub task_states: BTreeMap<String, TaskState>,
    /// Empty outside a rollout. An update in place changes it, and health is then judged anew.
    #[serde(rename = "DeploymentID")]
    pub deployment_id: DeploymentId,
    #[serde(deserialize_with = "null_as_default")]
    pub deployment_status: AllocHealth,
    #[serde(deserialize_with = "null_as_default")]
    pub reschedule_tracker: RescheduleTracker,
    pub previous_allocation: AllocId,
    pub next_allocation: AllocId,
    /// Stopping allocations whose slot, ports or memory this one takes over. It does not start
    /// before they have ended. Not in Nomad's API.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub starts_after: Vec<AllocId>,
    /// The `JobModifyIndex` of the job version that this runs. Unlike the version number, it is
    /// not reused after a purge. Not in Nomad's API.
    pub spec_index: u64,
    /// Its slot's sticky data on its node, if it has any. Not in Nomad's API.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub sticky_disk: DiskId,
    /// The node from which its slot's sticky data is copied before it starts. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies_from: Option<NodeId>,
    /// The dynamic host volumes that it has, by name. Not in Nomad's API.
    #[serde(rename = "VolumeIDs", skip_serializing_if = "BTreeMap::is_empty")]
    pub volume_ids: BTreeMap<String, VolumeId>,
    /// Only a service that has templates reports this. Not in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<InputStatus>>,
    /// The last turn that it was given to take a change, or `None` if its servers give no turns. Not
    /// in Nomad's API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_turn: Option<u64>,
    /// The services that it registers. Not in Nomad's API.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceInstance>,
    /// It replaces an allocation on a draining node, so the `migrate` block judges its health. Not
    /// in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_migration: bool,
    /// Its node is disconnected, so it no longer holds its slot, though it may still run. Not in
    /// Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
    /// It only fetches its images and artifacts, while the allocation that it is to replace keeps the
    /// slot. It has no resources until it takes the slot over. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_prefetching: bool,
    /// Its node has fetched them. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_prefetched: bool,
    /// Its node gives its services their `canary_tags`. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_listed_as_canary: bool,
    pub create_time: Time,
    pub modify_time: Time,
    pub create_index: u64,
    pub modify_index: u64,
}

impl Allocation {
    /// Whether it has yet to get its data from this node.
    pub fn awaits_data_from(&self, node: &NodeId) -> bool {
        self.copies_from.as_ref() == Some(node) && self.is_live() && !self.has_run()
    }

    pub fn job_key(&self) -> JobKey {
        JobKey::new(&self.namespace, &self.job_id)
    }

    /// Which of the group's `count` copies this is.
    pub fn slot(&self) -> u32 {
        let digits = self.name.rsplit('[').next().and_then(|end| end.strip_suffix(']'));
        digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }

    /// Whether it was placed in the slot of `earlier`, after that one. Nomad's listing does not say which
    /// allocation came before another.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.name == earlier.name
            && self.create_index > earlier.create_index
            && !self.is_prefetching
    }

    pub fn has_ended(&self) -> bool {
        self.client_status.has_ended()
    }

    /// Whether any of its tasks has ever started.
    pub fn has_run(&self) -> bool {
        self.task_states.values().any(|task| task.started_at.is_some())
    }

    pub fn is_wanted(&self) -> bool {
        self.desired_status == DesiredStatus::Run
    }

    /// Whether it is meant to run, and has not ended.
    pub fn is_live(&self) -> bool {
        self.is_wanted() && !self.has_ended()
    }

    /// A promoted canary that only stands in is part of no rollout any more.
    pub fn awaits_promotion(&self) -> bool {
        self.deployment_status.canary && !self.deployment_id.is_empty()
    }

    /// When a task that waits out its restart delay starts again.
    pub fn restarts_at(&self) -> Option<Time> {
        self.task_states
            .values()
            .filter(|_| self.is_live())
            .filter_map(TaskState::restarts_at)
            .min()
    }

    /// The turn that it has asked for, and has not been given.
    pub fn awaited_turn(&self) -> Option<u64> {
        self.inputs.as_ref()?.turn.filter(|turn| self.granted_turn.is_some_and(|it| it != *turn))
    }

    /// Whether it is taking a change to its templates, or has yet to be healthy with one.
    pub fn is_taking_change(&self) -> bool {
        self.inputs
            .as_ref()
            .is_some_and(|it| it.is_changing || (it.turn.is_some() && it.turn == self.granted_turn))
    }

    /// Whether its group can count on it while another allocation restarts.
    pub fn is_available(&self) -> bool {
        self.is_up()
            && !self.is_taking_change()
            && self.inputs.as_ref().is_none_or(|it| it.readiness == Readiness::Healthy)
    }

    pub fn has_outdated_inputs(&self) -> bool {
        self.inputs.as_ref().is_some_and(|it| it.is_outdated)
    }

    pub fn published_services(&self) -> &[ServiceInstance] {
        if self.is_live() && self.client_status != ClientStatus::Unknown {
            &self.services
        } else {
            &[]
        }
    }

    /// Whether it is running, and no task is waiting to restart after a failure.
    pub fn is_up(&self) -> bool {
        let is_retrying =
            |task: &TaskState| task.state != TaskPhase::Running && task.failure_event().is_some();
        self.client_status == ClientStatus::Running && !self.task_states.values().any(is_retrying)
    }

    /// The task to report: one that has failed, or else one with a failure among its events.
    pub fn failing_task(&self) -> Option<(&String, &TaskState)> {
        let failing = self.task_states.iter().filter(|(_, task)| task.failure_event().is_some());
        failing.min_by_key(|(_, task)| !task.failed)
    }

    /// One line that says why the allocation failed or is not healthy.
    pub fn failure_reason(&self) -> String {
        match self.failing_task().and_then(|(name, task)| Some((name, task.failure_event()?))) {
            Some((name, event)) => format!("task {name}: {}", event.display_message),
            None => self.client_description.clone(),
        }
    }

    /// Like `failure_reason`, in words that cannot hold a secret.
    pub fn failure_summary(&self) -> Option<String> {
        let (name, task) = self.failing_task()?;
        let awaited = task.current_wait().and_then(|it| it.awaited_variable());
        let wait =
            awaited.map(|path| format!(" while it waited for variable {path}")).unwrap_or_default();
        Some(format!("task {name} {}{wait}", task.failure_event()?.summary()))
    }

    /// Its job, or the job that launched that one.
    pub fn top_job_id(&self) -> &str {
        super::top_job_id(&self.job_id)
    }

    pub fn top_job_key(&self) -> JobKey {
        JobKey::new(&self.namespace, self.top_job_id())
    }

    fn has_gone_wrong(&self) -> bool {
        matches!(self.client_status, ClientStatus::Failed | ClientStatus::Lost)
            || self.deployment_status.healthy == Some(false)
            || self.task_states.values().any(|task| !task.crashes().is_empty())
    }

    /// Chooses which of a node's ended allocations to collect, so that `kept` remain. The newest few
    /// stay, because somebody may be about to read them. After those, each job's last failure is worth
    /// the most, then its earlier ones, and then what succeeded.
    pub fn least_worth_keeping(mut ended: Vec<&Self>, kept: usize) -> Vec<AllocId> {
        ended.sort_by_key(|it| std::cmp::Reverse((it.modify_time, it.modify_index)));
        let mut failed_jobs = std::collections::BTreeSet::new();
        let mut ranked = Vec::from_iter(ended.into_iter().enumerate().map(|(nth, alloc)| {
            let has_failed = alloc.has_gone_wrong();
            let is_last = has_failed && failed_jobs.insert((&alloc.namespace, alloc.top_job_id()));
            ((nth >= kept / 5, !is_last, !has_failed), &alloc.id)
        }));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().skip(kept).map(|(_, id)| id.clone()).collect()
    }

    /// Whether the failure to report is that it was not healthy by its `healthy_deadline`.
    pub fn missed_healthy_deadline(&self) -> bool {
        self.missed_deadline().is_some()
    }

    /// Whether `failure_reason` already names the check or the pull that made it miss its deadline.
    pub fn explains_missed_deadline(&self) -> bool {
        self.missed_deadline() == Some(MissedDeadline::Explained)
    }

    fn missed_deadline(&self) -> Option<MissedDeadline> {
        self.failing_task()?.1.failure_event()?.missed_deadline
    }

    /// What its node says that it is waiting for, or why it has ended.
    pub fn delay_description(&self) -> Option<&str> {
        Some(&*self.client_description).filter(|text| !self.is_steady && !text.is_empty())
    }

    /// Whether the failure came before the task ever ran, as in an image pull.
    pub fn failed_before_starting(&self) -> bool {
        self.failing_task().is_none_or(|(_, task)| task.started_at.is_none())
    }
}

/// Whether the node has found an allocation healthy during a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocHealth {
    pub healthy: Option<bool>,
    #[serde(with = "rfc3339")]
    pub timestamp: Option<Time>,
    pub canary: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocatedResources {
    #[serde(deserialize_with = "null_as_default")]
    pub tasks: BTreeMap<String, AllocatedTask>,
    pub shared: AllocatedShared,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocatedTask {
    pub cpu: AllocatedCpu,
    pub memory: AllocatedMemory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocatedCpu {
    /// MHz
    pub cpu_shares: u64,
    #[serde(deserialize_with = "null_as_default")]
    pub reserved_cores: Vec<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedMemory {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    /// Zero when the task has no `memory_max`, or -1, which is no limit.
    #[serde(rename = "MemoryMaxMB", deserialize_with = "at_least_zero")]
    pub memory_max_mb: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocatedShared {
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
    #[serde(deserialize_with = "null_as_default")]
    pub ports: Vec<AllocatedPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct AllocatedPort {
    pub label: String,
    /// The port on the host.
    pub value: u16,
    /// The port inside the task. Zero or -1: the same as on the host.
    pub to: i32,
    #[serde(rename = "HostIP")]
    pub host_ip: String,
}

fn at_least_zero<'de, D: serde::Deserializer<'de>>(number: D) -> Result<u64, D::Error> {
    Ok(i64::deserialize(number)?.try_into().unwrap_or(0))
}
