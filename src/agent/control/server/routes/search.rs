//! The routes that search by the prefix of an id, and that list namespaces and regions.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State as RouterState;
use serde::Deserialize;
use serde_json::json;

use super::{allocations, deployments};
use crate::agent::control::server::Server;
use crate::agent::control::server::http::{ApiError, Body, Page, Params, REGION, Reply, reply};
use crate::agent::control::state::{State, Topic};
use crate::model::DEFAULT_NAMESPACE;

const MATCHES_PER_CONTEXT: usize = 20;
const CONTEXTS: [&str; 7] =
    ["allocs", "deployment", "evals", "jobs", "namespaces", "nodes", "vars"];

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct SearchRequest {
    prefix: String,
    context: String,
}

/// Namespaces need not be created, so the ones that exist are those that hold a job or a variable.
fn namespaces_in_use(state: &State) -> BTreeSet<&str> {
    let of_jobs = state.jobs().map(|(key, _)| &*key.namespace);
    of_jobs.chain(state.variables().map(|it| &*it.namespace)).chain([DEFAULT_NAMESPACE]).collect()
}

/// The ids in one search context, each as a pair of its namespace and the id.
fn ids<'a>(state: &'a State, context: &str) -> Vec<(&'a str, &'a str)> {
    match context {
        "allocs" => state.allocs().map(|it| (&*it.namespace, &*it.id)).collect(),
        "deployment" => deployments::all(state).map(|(_, it)| (&*it.namespace, &*it.id)).collect(),
        "evals" => {
            allocations::all_evaluations(state).map(|(_, it)| (&*it.namespace, &*it.id)).collect()
        }
        "jobs" => state.jobs().map(|(key, _)| (&*key.namespace, &*key.id)).collect(),
        "namespaces" => namespaces_in_use(state).into_iter().map(|name| ("", name)).collect(),
        "nodes" => state.nodes().map(|node| ("", &*node.id)).collect(),
        _ => state.variables().map(|it| (&*it.namespace, &*it.path)).collect(),
    }
}

pub async fn by_prefix(
    RouterState(server): RouterState<Server>,
    params: Params,
    Body(search): Body<SearchRequest>,
) -> Reply {
    let is_requested = |context: &&str| search.context == *context || search.context == "all";
    if !CONTEXTS.iter().any(is_requested) {
        return Err(ApiError::bad_request(format!("Context must be all, {}", CONTEXTS.join(", "))));
    }
    server.read(|state| {
        let (mut matches, mut truncations) = (BTreeMap::new(), BTreeMap::new());
        for context in CONTEXTS.into_iter().filter(is_requested) {
            let mut found = ids(state, context);
            found.retain(|(namespace, id)| {
                params.covers(namespace) && id.starts_with(&search.prefix)
            });
            truncations.insert(context, found.len() > MATCHES_PER_CONTEXT);
            matches.insert(
                context,
                Vec::from_iter(found.into_iter().take(MATCHES_PER_CONTEXT).map(|(_, id)| id)),
            );
        }
        reply(state.index(), &json!({"Matches": matches, "Truncations": truncations}))
    })
}

pub async fn namespaces(RouterState(server): RouterState<Server>, params: Params) -> Reply {
    let fill = |state: &State, page: &mut Page<_>| {
        namespaces_in_use(state)
            .into_iter()
            .for_each(|name| page.offer("", name, || json!({"Name": name})));
    };
    params.blocking_list(&server, Topic::Everything, fill).await
}

pub async fn regions(RouterState(server): RouterState<Server>) -> Reply {
    reply(server.read(State::index), &[REGION])
}
