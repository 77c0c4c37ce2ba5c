//! Allocations, deployments, evaluations and nodes by their own ids, and garbage collection.

use axum::extract::{Path, State as With};
use serde_json::json;

use crate::cluster::{Command, Retention, State};
use crate::model::{DeploymentId, JobKey};
use crate::server::Server;
use crate::server::http::{ApiError, Params, Reply, reply};

async fn perform(server: &Server, command: Command) -> Reply {
    let applied = server.write(command).await?;
    reply(applied.index, &json!({}))
}

pub async fn allocations(With(server): With<Server>, params: Params) -> Reply {
    let list = |state: &State| {
        let selected = state.allocs().filter(|alloc| params.selects(&alloc.namespace, &alloc.id));
        Ok(selected.cloned().collect::<Vec<_>>())
    };
    params.answer(&server, State::jobs_index, list).await
}

pub async fn allocation(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let id = id.into();
    let index_of =
        |state: &State| state.alloc(&id).map_or(state.jobs_index(), |alloc| alloc.modify_index);
    let find =
        |state: &State| state.alloc(&id).cloned().ok_or_else(|| ApiError::not_found("alloc"));
    params.answer(&server, index_of, find).await
}

pub async fn restart(With(server): With<Server>, Path(id): Path<String>) -> Reply {
    perform(&server, Command::RestartAlloc { alloc: id.into() }).await
}

fn deployment_named(server: &Server, id: &str) -> Result<(JobKey, DeploymentId), ApiError> {
    let found =
        server.read(|state| state.deployment(id).map(|(job, it)| (job.clone(), it.id.clone())));
    found.ok_or_else(|| ApiError::not_found("deployment"))
}

pub async fn promote(With(server): With<Server>, Path(id): Path<String>) -> Reply {
    let (job, deployment) = deployment_named(&server, &id)?;
    perform(&server, Command::Promote { job, deployment }).await
}

pub async fn fail(With(server): With<Server>, Path(id): Path<String>) -> Reply {
    let (job, deployment) = deployment_named(&server, &id)?;
    perform(&server, Command::Abandon { job, deployment }).await
}

pub async fn evaluation(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    let find = |state: &State| {
        let mut all = state.jobs().flat_map(|(_, entry)| &entry.evaluations);
        all.find(|eval| *eval.id == *id).cloned().ok_or_else(|| ApiError::not_found("eval"))
    };
    params.answer(&server, State::jobs_index, find).await
}

pub async fn nodes(With(server): With<Server>, params: Params) -> Reply {
    let list = |state: &State| {
        Ok(state
            .nodes()
            .filter(|node| node.id.starts_with(&params.prefix))
            .cloned()
            .collect::<Vec<_>>())
    };
    params.answer(&server, State::nodes_index, list).await
}

pub async fn collect_garbage(With(server): With<Server>) -> Reply {
    perform(&server, server.read(Retention::everything)).await
}
