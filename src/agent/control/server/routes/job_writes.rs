//! The routes that register, revert, scale and stop jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query, State as RouterState};
use serde::Deserialize;
use serde_json::json;

use super::ids::new_uuid;
use super::job_checks::{admit_job, check_id, check_limits, job_of, warnings};
use super::nomad_json::merge;
use crate::agent::control::server::host_access::Submitter;
use crate::agent::control::server::http::{ApiError, Body, Params, RawBody, Reply, reply};
use crate::agent::control::server::{Server, WriteError, views};
use crate::agent::control::state::{Command, JobVersion, Registration, Rejection, State};
use crate::api::{RegisterRequest, RevertRequest, WriteReply};
use crate::model::{Deployment, EvalId, Job, JobKey};

pub fn current_version(server: &Server, key: &JobKey) -> Result<JobVersion, ApiError> {
    let version = server.read(|state| state.job(key).map(|entry| entry.current.clone()));
    version.ok_or_else(|| ApiError::not_found("job"))
}

async fn submit(
    server: &Server,
    job: Arc<Job>,
    stopped: bool,
    expect_index: Option<u64>,
    force: bool,
) -> Reply {
    let (key, warnings, eval_id) = (job.key(), warnings(&job), EvalId::from(new_uuid()));
    let registration = Registration { job, stopped, expect_index, force, eval: eval_id.clone() };
    let index = server.write(Command::Register(registration)).await?.index;
    // An automatic revert or another writer may have added a version since this write.
    let own =
        |state: &State| Some(state.entry(&key)?.versions().find(|it| it.index <= index)?.index);
    let body = WriteReply {
        eval_id,
        job_modify_index: server.read(own).unwrap_or(index),
        ..WriteReply::default()
    };
    reply(index, &merge(&body, json!({"Warnings": warnings, "Index": index})))
}

pub async fn register(
    RouterState(server): RouterState<Server>,
    submitter: Submitter,
    params: Params,
    body: RawBody,
) -> Reply {
    register_as(server, submitter, None, params, body).await
}

pub async fn update(
    RouterState(server): RouterState<Server>,
    submitter: Submitter,
    Path(id): Path<String>,
    params: Params,
    body: RawBody,
) -> Reply {
    register_as(server, submitter, Some(id), params, body).await
}

/// `id` is the job that the route names, if it names one.
async fn register_as(
    server: Server,
    submitter: Submitter,
    id: Option<String>,
    params: Params,
    body: RawBody,
) -> Reply {
    let reader = server.clone();
    let admit = move |body: &RawBody| {
        let request: RegisterRequest = body.decode()?;
        id.map_or(Ok(()), |id| check_id(&id, request.job.as_ref()))?;
        if request.preserve_resources {
            return Err(ApiError::unsupported("preserving resources"));
        }
        let mut job = admit_job(job_of(request.job, &params)?)?;
        let mut expect_index = request.enforce_index.then_some(request.job_modify_index);
        if let Some(live) =
            request.preserve_counts.then(|| current_version(&reader, &job.key()).ok()).flatten()
        {
            for group in &mut job.task_groups {
                group.count = live.job.group(&group.name).map_or(group.count, |live| live.count);
            }
            check_limits(&job)?;
            expect_index.get_or_insert(live.index);
        }
        let (stopped, job) = (job.is_stopped(), views::stored_form(job));
        let job =
            reader.read(|state| submitter.admit(state, job)).map_err(ApiError::bad_request)?;
        Ok((stopped, job, expect_index, request.force))
    };
    let (stopped, job, expect_index, force) = body.process(admit).await?;
    submit(&server, job, stopped, expect_index, force).await
}

pub async fn revert(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
    Body(request): Body<RevertRequest>,
) -> Reply {
    let key = params.job(id);
    let current = current_version(&server, &key)?;
    if request.enforce_prior_version.is_some_and(|expected| expected != current.number) {
        return Err(ApiError::bad_request(format!("the job is at version {} now", current.number)));
    }
    if request.job_version == current.number {
        return Err(ApiError::bad_request("can't revert to current version"));
    }
    let wanted = |state: &State| {
        state.job(&key)?.versions().find(|it| it.number == request.job_version).cloned()
    };
    let JobVersion { job, stopped, .. } =
        server.read(wanted).ok_or_else(|| ApiError::not_found("job version"))?;
    check_limits(&job)?;
    submit(&server, job, stopped, Some(current.index), true).await
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ScaleRequest {
    /// An autoscaler leaves this out when it only reports an event.
    count: Option<i64>,
    target: BTreeMap<String, String>,
    job_modify_index: u64,
}

pub async fn scale(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
    body: RawBody,
) -> Reply {
    let request: ScaleRequest = body.decode()?;
    let key = params.job(id);
    let current = current_version(&server, &key)?;
    let (name, mut job) =
        (request.target.get("Group").cloned().unwrap_or_default(), Job::clone(&current.job));
    let Some(group) = job.task_groups.iter_mut().find(|group| group.name == name) else {
        return Err(ApiError::bad_request(format!("job {key} has no group {name:?}")));
    };
    let Some(count) = request.count else {
        return reply(server.read(State::index), &WriteReply::default());
    };
    if server.read(|state| {
        state.job(&key).and_then(|it| it.deployment()).is_some_and(Deployment::is_active)
    }) {
        return Err(ApiError::bad_request("job scaling blocked due to active deployment"));
    }
    group.count = Some(count);
    let mut job = body.process(|_| admit_job(job).map(views::stored_form)).await?;
    // A count changes nothing about who wrote the tasks.
    Arc::make_mut(&mut job).is_restricted = current.job.is_restricted;
    let expect_index =
        Some(request.job_modify_index).filter(|&index| index > 0).unwrap_or(current.index);
    submit(&server, job, current.stopped, Some(expect_index), false).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StopOptions {
    purge: bool,
    /// Deletes the sticky data of a job that is stopped already. Not in Nomad's API.
    sticky_data: bool,
    no_shutdown_delay: bool,
}

impl StopOptions {
    pub fn check(&self) -> Result<(), ApiError> {
        if self.no_shutdown_delay {
            Err(ApiError::unsupported("skipping the shutdown delay"))
        } else {
            Ok(())
        }
    }
}

pub async fn deregister(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
    Query(options): Query<StopOptions>,
) -> Reply {
    options.check()?;
    let eval_id: EvalId = new_uuid().into();
    let (job, purge) = (params.job(id), options.purge);
    let command = match options.sticky_data && !purge {
        true => Command::DeleteDisks { job },
        false => Command::Deregister { job, purge, eval: eval_id.clone() },
    };
    match server.write(command).await {
        Ok(applied) => reply(applied.index, &WriteReply { eval_id, ..WriteReply::default() }),
        // As in Nomad, stopping a job that does not exist is not an error.
        Err(WriteError::Rejected(Rejection::NotFound(_))) => {
            reply(server.read(State::index), &WriteReply::default())
        }
        Err(error) => Err(error.into()),
    }
}
