//! The routes that list, read, promote and fail deployments.

use axum::extract::{Path, State as RouterState};
use serde::Deserialize;
use serde_json::json;

use super::nomad_json;
use crate::agent::control::server::Server;
use crate::agent::control::server::http::{ApiError, Body, Page, Params, Reply, reply};
use crate::agent::control::state::{Command, JobEntry, State, Topic};
use crate::model::{Deployment, JobKey};

pub fn all(state: &State) -> impl Iterator<Item = (&JobEntry, &Deployment)> {
    state.jobs().flat_map(|(_, entry)| entry.deployments_since_purge().map(move |it| (entry, it)))
}

fn find<'a>(state: &'a State, id: &str) -> Result<(&'a JobEntry, &'a Deployment), ApiError> {
    let found =
        state.deployment(id).and_then(|(key, deployment)| Some((state.job(key)?, deployment)));
    found.ok_or_else(|| ApiError::not_found("deployment"))
}

pub async fn list(RouterState(server): RouterState<Server>, params: Params) -> Reply {
    let fill = |state: &State, page: &mut Page<_>| {
        let mut all: Vec<_> = all(state).collect();
        all.sort_by_key(|(_, it)| (&it.namespace, &it.id));
        for (entry, it) in all {
            page.offer(&it.namespace, &it.id, || nomad_json::deployment(state, entry, it));
        }
    };
    params.blocking_list(&server, Topic::Jobs, fill).await
}

pub async fn one(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let watched = |state: &State| match state.deployment(&id) {
        Some((job, it)) => (it.modify_index, Topic::Job(job.clone())),
        None => (state.jobs_index(), Topic::Jobs),
    };
    let view = |state: &State| {
        find(state, &id).map(|(entry, it)| nomad_json::deployment(state, entry, it))
    };
    params.blocking_query(&server, watched, view).await
}

pub async fn allocations(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let watched = |state: &State| {
        let topic = state.deployment(&id).map_or(Topic::Jobs, |(job, _)| Topic::Job(job.clone()));
        (state.index_of(&topic), topic)
    };
    let own = |state: &State| {
        Ok(state.allocs().filter(|it| *it.deployment_id == *id).cloned().collect::<Vec<_>>())
    };
    params.blocking_query(&server, watched, own).await
}

/// Writes a command about a deployment. The reply names the deployment's latest evaluation, because
/// Nomad's clients follow that evaluation to find the deployment.
async fn change(
    server: &Server,
    id: &str,
    command: impl FnOnce(JobKey, Deployment) -> Result<Command, ApiError>,
) -> Reply {
    let (job, deployment, eval) = server.read(|state| {
        let (entry, deployment) = find(state, id)?;
        let eval = entry.evaluations.iter().rfind(|eval| eval.deployment_id == deployment.id);
        Ok::<_, ApiError>((
            entry.current.job.key(),
            deployment.clone(),
            eval.map(|eval| eval.id.clone()),
        ))
    })?;
    let eval = eval.unwrap_or_default();
    let index = server.write(command(job, deployment)?).await?.index;
    reply(index, &json!({"EvalID": eval, "DeploymentModifyIndex": index, "Index": index}))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PromoteRequest {
    all: bool,
    groups: Vec<String>,
}

pub async fn promote(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    Body(request): Body<PromoteRequest>,
) -> Reply {
    let command = |job, deployment: Deployment| {
        let mut with_canaries =
            deployment.task_groups.iter().filter(|(_, group)| group.awaits_promotion());
        match request.all || with_canaries.all(|(name, _)| request.groups.contains(name)) {
            true => Ok(Command::Promote { job, deployment: deployment.id }),
            false => {
                Err(ApiError::unsupported("promoting only some of the groups that have canaries"))
            }
        }
    };
    change(&server, &id, command).await
}

pub async fn fail(RouterState(server): RouterState<Server>, Path(id): Path<String>) -> Reply {
    change(&server, &id, |job, deployment| Ok(Command::Abandon { job, deployment: deployment.id }))
        .await
}
