//! The routes that read jobs. Each can block until the job changes.

use std::collections::BTreeSet;

use axum::extract::{Path, Query, State as RouterState};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::{job_diff, nomad_json};
use crate::agent::control::server::http::{ApiError, Page, Params, RawBody, Reply, reply};
use crate::agent::control::server::{Server, views};
use crate::agent::control::state::{JobEntry, State, Topic};
use crate::api::JobView;
use crate::model::{Allocation, ClientStatus, Job, JobKey, TaskGroup};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReadOptions {
    meta: bool,
    diffs: bool,
    diff_version: Option<u64>,
    diff_tag: String,
}

pub async fn list(
    RouterState(server): RouterState<Server>,
    params: Params,
    Query(options): Query<ReadOptions>,
) -> Reply {
    let fill = |state: &State, page: &mut Page<_>| {
        // Only then does a job's index tell of every change to what is listed of it.
        let can_tell = params.prefix.is_empty() && !state.has_variables_in_doubt();
        let changes = can_tell.then(|| page.changes(|index| state.job_changes(index))).flatten();
        let all = changes.is_none().then(|| state.jobs());
        for (key, entry) in changes.into_iter().flatten().chain(all.into_iter().flatten()) {
            let whole = || views::job(state, entry, &entry.current);
            page.offer_summary((&key.namespace, &key.id), whole, || {
                nomad_json::job_stub(state, entry, options.meta)
            });
            if page.is_full() {
                break;
            }
        }
    };
    params.blocking_list(&server, Topic::Jobs, fill).await
}

pub async fn many(RouterState(server): RouterState<Server>, body: RawBody) -> Reply {
    let work = move |body: &RawBody| {
        let keys: Vec<JobKey> = body.decode()?;
        let most = JobView::MOST_IN_ONE_REQUEST;
        if keys.len() > most || BTreeSet::from_iter(&keys).len() < keys.len() {
            return Err(ApiError::bad_request(format!(
                "a request can name at most {most} jobs, and each job only once"
            )));
        }
        // Each job is read at one moment, and writes go on in between.
        let view = |key| server.read(|state| Some(views::whole(state, state.entry(key)?)));
        let all = Vec::from_iter(keys.iter().map(|key| view(key).unwrap_or_default()));
        reply(server.read(State::index), &all)
    };
    body.process(work).await
}

pub async fn latest_deletion(RouterState(server): RouterState<Server>) -> axum::Json<u64> {
    axum::Json(server.read(State::latest_job_deletion))
}

/// Replies with a view of the job, or with 404 if the job is missing or purged.
async fn query_job<T: Serialize>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, &JobEntry) -> T,
) -> Reply {
    query_entry(server, id, params, |state, entry| {
        let entry =
            entry.filter(|entry| !entry.purged).ok_or_else(|| ApiError::not_found("job"))?;
        Ok(view(state, entry))
    })
    .await
}

/// Replies with a view of the job, or with an empty value if the job is missing. A purged job is
/// still shown while its tasks stop.
async fn query_job_or_empty<T: Serialize + Default>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, &JobEntry) -> T,
) -> Reply {
    query_entry(server, id, params, |state, entry| {
        Ok(entry.map(|entry| view(state, entry)).unwrap_or_default())
    })
    .await
}

async fn query_entry<T: Serialize>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, Option<&JobEntry>) -> Result<T, ApiError>,
) -> Reply {
    let key = params.job(id);
    params
        .blocking_query(&server, Topic::Job(key.clone()), |state| view(state, state.entry(&key)))
        .await
}

pub async fn job(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job(server, id, params, |state, entry| views::job(state, entry, &entry.current)).await
}

pub async fn summary(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job(server, id, params, nomad_json::job_summary).await
}

pub async fn versions(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
    Query(options): Query<ReadOptions>,
) -> Reply {
    if !options.diff_tag.is_empty() {
        return Err(ApiError::unsupported("version tags"));
    }
    query_entry(server, id, params, |state, entry| {
        let entry =
            entry.filter(|entry| !entry.purged).ok_or_else(|| ApiError::not_found("job"))?;
        let versions: Vec<_> =
            entry.versions().map(|version| views::job(state, entry, version)).collect();
        let diff = |old: &Job, new: &Job| job_diff::tree(Some(old), new, &Default::default());
        let diffs: Vec<_> = match options.diff_version {
            _ if !options.diffs => Vec::new(),
            None => versions.windows(2).map(|pair| diff(&pair[1], &pair[0])).collect(),
            Some(number) => {
                let base = versions.iter().find(|job| job.version() == number);
                let base = base.ok_or_else(|| ApiError::not_found("job version"))?;
                versions.iter().map(|job| diff(base, job)).collect()
            }
        };
        Ok(json!({"Versions": versions, "Diffs": options.diffs.then_some(diffs)}))
    })
    .await
}

pub async fn scale(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job(server, id, params, |state, entry| {
        let job = &entry.current.job;
        let group = |group: &TaskGroup| {
            let own =
                || state.allocs_of(entry).filter(|it| it.task_group == group.name && it.is_live());
            let count = |test: fn(&Allocation) -> bool| own().filter(|alloc| test(alloc)).count();
            let status = json!({
                "Desired": group.count(),
                "Placed": own().count(),
                "Running": count(|it| it.client_status == ClientStatus::Running),
                "Healthy": count(|it| it.deployment_status.healthy == Some(true)),
                "Unhealthy": count(|it| it.deployment_status.healthy == Some(false)),
            });
            (group.name.clone(), status)
        };
        json!({
            "JobID": job.id,
            "Namespace": job.namespace(),
            "JobCreateIndex": entry.create_index,
            "JobModifyIndex": entry.current.index,
            "JobStopped": entry.current.stopped,
            "TaskGroups": Map::from_iter(job.task_groups.iter().map(group)),
        })
    })
    .await
}

pub async fn allocations(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job_or_empty(server, id, params, |state, entry| {
        views::allocations(state, entry).cloned().collect::<Vec<_>>()
    })
    .await
}

pub async fn evaluations(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job_or_empty(server, id, params, |_, entry| {
        Vec::from_iter(
            entry.evaluations.iter().rev().map(|eval| nomad_json::evaluation(entry, eval)),
        )
    })
    .await
}

pub async fn deployments(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job_or_empty(server, id, params, |state, entry| {
        Vec::from_iter(
            entry.deployments_since_purge().map(|it| nomad_json::deployment(state, entry, it)),
        )
    })
    .await
}

pub async fn deployment(
    RouterState(server): RouterState<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    query_job_or_empty(server, id, params, |state, entry| {
        entry.deployments_since_purge().next().map(|it| nomad_json::deployment(state, entry, it))
    })
    .await
}
