//! Reading jobs. Every route can block until the job changes.

use axum::extract::{Path, State as With};
use serde::Serialize;

use crate::cluster::{JobEntry, State};
use crate::server::http::{ApiError, Page, Params, Reply};
use crate::server::{Server, views};
use crate::wire::VersionsReply;

pub async fn list(With(server): With<Server>, params: Params) -> Reply {
    let fill = |state: &State, page: &mut Page<_>| {
        state.jobs().for_each(|(key, entry)| {
            page.offer(&key.namespace, &key.id, || views::stub(state, entry))
        });
    };
    params.answer_with_list(&server, State::jobs_index, fill).await
}

/// For what is missing when the job is.
async fn of_job<T: Serialize>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, &JobEntry) -> T,
) -> Reply {
    of_entry(server, id, params, |state, entry| {
        let entry =
            entry.filter(|entry| !entry.purged).ok_or_else(|| ApiError::not_found("job"))?;
        Ok(view(state, entry))
    })
    .await
}

/// For what is empty when the job is missing, and outlives a purge while tasks stop.
async fn under_job<T: Serialize + Default>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, &JobEntry) -> T,
) -> Reply {
    of_entry(server, id, params, |state, entry| {
        Ok(entry.map(|entry| view(state, entry)).unwrap_or_default())
    })
    .await
}

async fn of_entry<T: Serialize>(
    server: Server,
    id: String,
    params: Params,
    view: impl FnOnce(&State, Option<&JobEntry>) -> Result<T, ApiError>,
) -> Reply {
    let key = params.job(id);
    let index_of =
        |state: &State| state.entry(&key).map_or(state.jobs_index(), |entry| entry.modify_index);
    params.answer(&server, index_of, |state| view(state, state.entry(&key))).await
}

pub async fn job(With(server): With<Server>, Path(id): Path<String>, params: Params) -> Reply {
    of_job(server, id, params, |state, entry| views::job(state, entry, &entry.current)).await
}

pub async fn summary(With(server): With<Server>, Path(id): Path<String>, params: Params) -> Reply {
    of_job(server, id, params, views::summary).await
}

pub async fn versions(With(server): With<Server>, Path(id): Path<String>, params: Params) -> Reply {
    of_job(server, id, params, |state, entry| VersionsReply {
        versions: entry.versions().map(|version| views::job(state, entry, version)).collect(),
    })
    .await
}

pub async fn allocations(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    under_job(server, id, params, |state, entry| {
        // What ended before a purge belongs to another job of the same name.
        let own = state
            .allocs_of(entry)
            .filter(|it| it.spec_index >= entry.create_index || !it.has_ended());
        own.cloned().collect::<Vec<_>>()
    })
    .await
}

pub async fn evaluations(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    under_job(server, id, params, |_, entry| {
        entry.evaluations.iter().rev().cloned().collect::<Vec<_>>()
    })
    .await
}

pub async fn deployments(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    under_job(server, id, params, |_, entry| entry.own_deployments().cloned().collect::<Vec<_>>())
        .await
}

pub async fn deployment(
    With(server): With<Server>,
    Path(id): Path<String>,
    params: Params,
) -> Reply {
    under_job(server, id, params, |_, entry| entry.own_deployments().next().cloned()).await
}
