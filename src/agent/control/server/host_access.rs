//! What a `deploy` token may do with tasks that reach their host. Such a task can read the cluster's
//! keys, so that takes `admin`, unless a node's settings allow it to all.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;

use super::http::ApiError;
use crate::agent::control::state::State;
use crate::api::Role;
use crate::model::{AllocId, HostAccess, Job, Task};

/// Who makes a request. On the socket there is no role.
#[derive(Clone, Copy)]
pub struct Submitter(Option<Role>);

impl<S: Sync> FromRequestParts<S> for Submitter {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.extensions.get().copied()))
    }
}

impl Submitter {
    /// Returns the job as it is to be stored. One that is stored already stays what its submitter made
    /// it, so that a pipeline can start an admin's job again.
    pub fn admit(self, state: &State, mut job: Arc<Job>) -> Result<Arc<Job>, String> {
        if self.0 != Some(Role::Deploy) {
            return Ok(job);
        }
        if state.job(&job.key()).is_some_and(|it| it.current.job == job) {
            return Ok(job);
        }
        for task in job.task_groups.iter().flat_map(|group| &group.tasks) {
            let is_allowed =
                |access: &HostAccess| state.nodes().any(|it| it.allows(*access, &task.driver));
            if let Some(access) = HostAccess::of(task).into_iter().find(|it| !is_allowed(it)) {
                return Err(refusal(task, access, "submit", "a node"));
            }
        }
        // A server of the first level would drop the field, and so have another job than this one.
        Arc::make_mut(&mut job).is_restricted = state.is_past_first_level();
        Ok(job)
    }
}

/// For a `deploy` token. The tasks of a group share folders, so all of them count.
pub fn check_exec(state: &State, alloc: &AllocId) -> Result<(), ApiError> {
    let found = || {
        let alloc = state.alloc(alloc)?;
        let job = &state.entry(&alloc.job_key())?.version_at(alloc.spec_index)?.job;
        Some((job, job.group(&alloc.task_group)?, state.node(&alloc.node_id)?))
    };
    let (job, group, node) = found().ok_or_else(|| ApiError::not_found("allocation"))?;
    // The driver has held a restricted job's `${…}` to the node's settings.
    let reach = if job.is_restricted { HostAccess::of } else { HostAccess::possible_for };
    for task in &group.tasks {
        if let Some(access) = reach(task).into_iter().find(|it| !node.allows(*it, &task.driver)) {
            let why = refusal(task, access, "exec into", &format!("node {}", node.name));
            return Err(ApiError::forbidden(format!("Permission denied: {why}")));
        }
    }
    Ok(())
}

fn refusal(task: &Task, access: HostAccess, verb: &str, node: &str) -> String {
    format!(
        "task {} reaches the host with {access}, so a deploy token may not {verb} it; use an admin token, \
         or give the agent's settings on {node} {}",
        task.name,
        access.setting(&task.driver)
    )
}
