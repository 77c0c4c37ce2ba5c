//! The job specification: one `Job` type, which serialises as Nomad's JSON.
//!
//! A field is `None` where the job does not say. Read it through the method of the same name,
//! which supplies the default; `Job::canonicalize` writes defaults and inheritance into the fields.
//! A block that is large and rare is boxed, because a plan or an agent may hold thousands of jobs.

mod canonical;
mod change_mode;
mod connect;
mod gateway;
mod group;
mod host_access;
mod identity;
mod kind;
mod network;
mod nullable;
mod placement;
mod policy;
mod resources;
mod scaling;
mod schedule;
mod service;
mod task;
mod unset;
mod volume;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use change_mode::*;
pub use connect::*;
pub use gateway::*;
pub use group::*;
pub use host_access::*;
pub use identity::*;
pub use kind::*;
pub use network::*;
pub use nullable::*;
pub use placement::*;
pub use policy::*;
pub use resources::*;
pub use scaling::*;
pub use schedule::*;
pub use service::*;
pub use task::*;
use unset::{amount, text_or};
pub use volume::*;

use super::{DEFAULT_NAMESPACE, JobKey, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Job {
    pub region: Option<String>,
    pub namespace: Option<String>,
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    /// The type as the job file writes it. `kind()` interprets it.
    #[serde(rename = "Type")]
    pub job_type: Option<String>,
    pub priority: Option<i64>,
    pub all_at_once: Option<bool>,
    pub datacenters: List<String>,
    pub node_pool: Option<String>,
    pub constraints: List<Constraint>,
    pub affinities: List<Affinity>,
    pub task_groups: List<TaskGroup>,
    pub update: Option<UpdateStrategy>,
    pub multiregion: Option<Box<Multiregion>>,
    pub spreads: List<Spread>,
    pub periodic: Option<Box<Periodic>>,
    pub parameterized_job: Option<Box<Parameterized>>,
    pub reschedule: Option<ReschedulePolicy>,
    pub migrate: Option<MigrateStrategy>,
    pub meta: Map<String>,
    #[serde(rename = "UI")]
    pub ui: Option<Box<Ui>>,
    /// The server sets this field and those below; a job file leaves them empty.
    pub stop: Option<bool>,
    #[serde(rename = "ParentID")]
    pub parent_id: Option<String>,
    pub dispatched: bool,
    pub dispatch_idempotency_token: Option<String>,
    /// The payload of a dispatched job, in base64.
    pub payload: Option<String>,
    pub consul_namespace: Option<String>,
    pub vault_namespace: Option<String>,
    pub status: Option<String>,
    pub status_description: Option<String>,
    pub stable: Option<bool>,
    pub version: Option<u64>,
    pub submit_time: Option<Time>,
    pub create_index: Option<u64>,
    pub modify_index: Option<u64>,
    pub job_modify_index: Option<u64>,
    /// A `deploy` token submitted it, so it may reach only a host whose settings allow that. The server
    /// sets it. Not in Nomad's API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restricted: bool,
}

impl Job {
    pub fn key(&self) -> JobKey {
        JobKey::new(self.namespace(), &self.id)
    }

    /// A type that validation refuses counts as `Service`.
    pub fn kind(&self) -> JobKind {
        let is_named = |kind: &JobKind| self.job_type.as_deref() == Some(kind.as_str());
        JobKind::ALL.into_iter().find(is_named).unwrap_or_default()
    }

    pub fn group(&self, name: &str) -> Option<&TaskGroup> {
        self.task_groups.iter().find(|group| group.name == name)
    }

    pub fn namespace(&self) -> &str {
        text_or(&self.namespace, DEFAULT_NAMESPACE)
    }

    pub fn region(&self) -> &str {
        text_or(&self.region, "global")
    }

    pub fn node_pool(&self) -> &str {
        text_or(&self.node_pool, "default")
    }

    pub fn priority(&self) -> i64 {
        self.priority.filter(|&priority| priority != 0).unwrap_or(50)
    }

    pub fn version(&self) -> u64 {
        self.version.unwrap_or_default()
    }

    pub fn job_modify_index(&self) -> u64 {
        self.job_modify_index.unwrap_or_default()
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.unwrap_or_default()
    }

    /// A group's `canary`, whether or not the job is canonical.
    pub fn canaries_of(&self, group: &TaskGroup) -> u32 {
        let mut written = [&group.update, &self.update].into_iter().flatten();
        written.find_map(|update| update.canary).map_or(0, amount)
    }

    /// The `meta` that a task sees, or without a task, that the group's services see.
    pub fn meta_of<'a>(
        &'a self,
        group: &'a TaskGroup,
        task: Option<&'a Task>,
    ) -> BTreeMap<&'a String, &'a String> {
        self.meta
            .iter()
            .chain(&group.meta)
            .chain(task.into_iter().flat_map(|it| &it.meta))
            .collect()
    }

    /// The two variables that hold the value of a key of `meta`.
    pub fn meta_variables(key: &str) -> [String; 2] {
        let key = key.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        [key.to_uppercase(), key].map(|key| format!("NOMAD_META_{key}"))
    }

    /// The periodic or parameterized job that launched this one.
    pub fn parent_id(&self) -> Option<&str> {
        self.parent_id.as_deref().filter(|id| !id.is_empty())
    }

    /// Its own key, or that of the job that launched it.
    pub fn top_key(&self) -> JobKey {
        JobKey::new(self.namespace(), self.parent_id().unwrap_or(&self.id))
    }

    /// Whether the job is periodic or parameterized, so that it only launches child jobs.
    pub fn is_launcher(&self) -> bool {
        self.periodic.is_some() || (self.parameterized_job.is_some() && !self.dispatched)
    }

    /// A job that runs cannot be updated to one of which this is false.
    pub fn has_type_of(&self, other: &Self) -> bool {
        let shape =
            |job: &Self| (job.kind(), job.periodic.is_some(), job.parameterized_job.is_some());
        shape(self) == shape(other)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Parameterized {
    pub payload: String,
    pub meta_required: List<String>,
    pub meta_optional: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Multiregion {
    pub strategy: Option<MultiregionStrategy>,
    pub regions: List<Region>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MultiregionStrategy {
    pub max_parallel: Option<i64>,
    pub on_failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Region {
    pub name: String,
    pub count: Option<i64>,
    pub datacenters: List<String>,
    pub node_pool: String,
    pub meta: Map<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Ui {
    pub description: String,
    pub links: List<UiLink>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UiLink {
    pub label: String,
    #[serde(rename = "URL")]
    pub url: String,
}
