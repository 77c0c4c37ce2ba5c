//! Registering, planning, stopping and launching jobs.

use std::sync::Arc;

use axum::extract::{Path, State as With};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::new_uuid;
use crate::cluster::{Command, Registration, Rejection, State, Version};
use crate::jobspec;
use crate::model::{EvalId, Job, JobKey, Parameterized, Time, short_id};
use crate::server::http::{ApiError, Body, Params, Reply, reply};
use crate::server::{Server, WriteError, views};
use crate::wire::{
    DispatchRequest, JobPreview, PlanReply, PreviewRequest, RegisterRequest, RevertRequest,
    WriteReply,
};

/// The request's job, if this agent can run it as it is written.
fn admit(job: Option<Job>, params: &Params) -> Result<Job, ApiError> {
    let mut job = job.ok_or_else(|| ApiError::bad_request("Job must be specified"))?;
    job.namespace = params.namespace.clone().or(job.namespace);
    let errors =
        jobspec::validate(&job).into_iter().filter(|it| it.is_error()).map(|it| it.to_string());
    let refusals =
        jobspec::embedded::refusals(&job).into_iter().map(|(path, why)| format!("{path}: {why}"));
    let faults: Vec<_> = errors.chain(refusals).collect();
    match faults.is_empty() {
        true => Ok(job),
        false => Err(ApiError::bad_request(faults.join("\n"))),
    }
}

fn current(server: &Server, key: &JobKey) -> Result<Version, ApiError> {
    let version = server.read(|state| state.job(key).map(|entry| entry.current.clone()));
    version.ok_or_else(|| ApiError::not_found("job"))
}

async fn submit(server: &Server, registration: Registration) -> Reply {
    let (key, eval_id) = (registration.job.key(), registration.eval.clone());
    let applied = server.write(Command::Register(registration)).await?;
    let job_modify_index = current(server, &key)?.index;
    reply(applied.index, &WriteReply { eval_id, job_modify_index, ..WriteReply::default() })
}

pub async fn register(
    With(server): With<Server>,
    params: Params,
    Body(request): Body<RegisterRequest>,
) -> Reply {
    let job = admit(request.job, &params)?;
    let registration = Registration {
        stopped: job.is_stopped(),
        job: views::stored_form(job),
        expect_index: request.enforce_index.then_some(request.job_modify_index),
        force: request.force,
        eval: new_uuid().into(),
    };
    submit(&server, registration).await
}

pub async fn revert(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
    Body(request): Body<RevertRequest>,
) -> Reply {
    let key = params.job(id);
    let now = current(&server, &key)?;
    if request.enforce_prior_version.is_some_and(|expected| expected != now.number) {
        return Err(ApiError::bad_request(format!("the job is at version {} now", now.number)));
    }
    if request.job_version == now.number {
        return Err(ApiError::bad_request("can't revert to current version"));
    }
    let wanted = |state: &State| {
        state.job(&key)?.versions().find(|it| it.number == request.job_version).cloned()
    };
    let Version { job, stopped, .. } =
        server.read(wanted).ok_or_else(|| ApiError::not_found("job version"))?;
    let registration = Registration {
        job,
        stopped,
        expect_index: Some(now.index),
        force: true,
        eval: new_uuid().into(),
    };
    submit(&server, registration).await
}

pub async fn deregister(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let eval_id: EvalId = new_uuid().into();
    match server
        .write(Command::Deregister {
            job: params.job(id),
            purge: params.purge,
            eval: eval_id.clone(),
        })
        .await
    {
        Ok(applied) => reply(applied.index, &WriteReply { eval_id, ..WriteReply::default() }),
        // As in Nomad, stopping what does not exist is no error.
        Err(WriteError::Rejected(Rejection::NotFound(_))) => {
            reply(server.read(State::index), &WriteReply::default())
        }
        Err(error) => Err(error.into()),
    }
}

async fn preview_on(
    server: &Server,
    request: PreviewRequest,
) -> Result<(u64, Vec<JobPreview>), ApiError> {
    let state = server.read(State::clone);
    let work = move || (state.index(), views::preview(state, request, Time::now()));
    let panicked =
        |error: tokio::task::JoinError| WriteError::Unavailable(error.to_string()).into();
    tokio::task::spawn_blocking(work).await.map_err(panicked)
}

pub async fn preview(With(server): With<Server>, Body(request): Body<PreviewRequest>) -> Reply {
    let admitted = request.register.into_iter().map(|job| admit(Some(job), &Params::default()));
    let request = PreviewRequest { register: admitted.collect::<Result<_, _>>()?, ..request };
    let (index, previews) = preview_on(&server, request).await?;
    reply(index, &previews)
}

pub async fn plan(
    With(server): With<Server>,
    params: Params,
    Body(request): Body<RegisterRequest>,
) -> Reply {
    let job = admit(request.job, &params)?;
    let job_modify_index = current(&server, &job.key()).map_or(0, |version| version.index);
    let (index, mut previews) =
        preview_on(&server, PreviewRequest { register: vec![job], remove: Vec::new() }).await?;
    match previews.pop() {
        Some(JobPreview { rejection: Some(why), .. }) => Err(ApiError::bad_request(why)),
        preview => {
            let shortfalls = preview.map(|preview| preview.shortfalls).unwrap_or_default();
            reply(index, &PlanReply { job_modify_index, shortfalls })
        }
    }
}

fn launcher(server: &Server, key: &JobKey) -> Result<Arc<Job>, ApiError> {
    let version = current(server, key)?;
    match version.stopped {
        true => Err(ApiError::bad_request(format!("job {key} is stopped"))),
        false => Ok(version.job),
    }
}

async fn launch(server: &Server, child: Job) -> Reply {
    let answer = WriteReply {
        eval_id: new_uuid().into(),
        dispatched_job_id: child.id.clone(),
        job_modify_index: 0,
    };
    let applied = server
        .write(Command::Launch { child: Arc::new(child), eval: answer.eval_id.clone() })
        .await?;
    reply(applied.index, &answer)
}

pub async fn force_periodic(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let key = params.job(id);
    let job = launcher(&server, &key)?;
    if job.periodic.is_none() || (job.parameterized_job.is_some() && !job.dispatched) {
        return Err(ApiError::bad_request(format!("job {key} is not periodic")));
    }
    // A child is named after its second, so a second launch in that second takes the next name.
    let free = |state: &State| {
        let seconds = (0..).map(|ahead| Time::now() + crate::model::Nanos::from_secs(ahead));
        seconds.map(|at| job.periodic_child(at)).find(|child| state.job(&child.key()).is_none())
    };
    launch(&server, server.read(free).unwrap_or_default()).await
}

pub async fn dispatch(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
    Body(request): Body<DispatchRequest>,
) -> Reply {
    let key = params.job(id);
    let job = launcher(&server, &key)?;
    let Some(rules) = job.parameterized_job.as_ref().filter(|_| !job.dispatched) else {
        return Err(ApiError::bad_request(format!("job {key} is not parameterized")));
    };
    check_dispatch(rules, &request).map_err(ApiError::bad_request)?;
    launch(
        &server,
        job.dispatched_child(Time::now(), short_id(&new_uuid()), request.meta, request.payload),
    )
    .await
}

fn check_dispatch(rules: &Parameterized, request: &DispatchRequest) -> Result<(), String> {
    let payload = BASE64_STANDARD.decode(request.payload.as_deref().unwrap_or_default());
    let limit = DispatchRequest::MAX_PAYLOAD_BYTES;
    match (
        payload.map_err(|error| format!("the payload is not base64: {error}"))?.len(),
        &*rules.payload,
    ) {
        (0, "required") => return Err("the job requires a payload".to_owned()),
        (1.., "forbidden") => return Err("the job takes no payload".to_owned()),
        (size, _) if size > limit => {
            return Err(format!("the payload has {size} bytes; the limit is {limit}"));
        }
        _ => {}
    }
    if let Some(missing) = rules.meta_required.iter().find(|key| !request.meta.contains_key(*key)) {
        return Err(format!("the job requires the meta key {missing:?}"));
    }
    let is_allowed =
        |key: &&String| rules.meta_required.contains(key) || rules.meta_optional.contains(key);
    match request.meta.keys().find(|key| !is_allowed(key)) {
        Some(unknown) => Err(format!("the job takes no meta key {unknown:?}")),
        None => Ok(()),
    }
}
