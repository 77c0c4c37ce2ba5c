//! Finds the nodes on which a system job should run and does not. Neither the job's version nor its
//! summary shows that.

use std::collections::BTreeMap;

use crate::api::client::{Client, ClientResult};
use crate::model::{Allocation, JobKey};

/// The names of the eligible nodes on which the job's allocation has ended and was not replaced.
pub async fn nodes_missing(client: &Client, job: &JobKey) -> ClientResult<Vec<String>> {
    let (Some(spec), allocations) = tokio::try_join!(client.job(job), client.allocations(job))?
    else {
        return Ok(Vec::new());
    };
    let mut by_age: Vec<&Allocation> = allocations.iter().collect();
    by_age.sort_by_key(|alloc| alloc.create_index);
    let newest: BTreeMap<_, _> =
        by_age.into_iter().map(|it| ((&it.node_id, &it.task_group), it)).collect();
    let gone: Vec<_> =
        newest.values().filter(|it| !it.is_live() && it.job_version == spec.version()).collect();
    if gone.is_empty() {
        return Ok(Vec::new());
    }
    // If the token may not list nodes, every node counts as eligible, so the gap is still reported.
    let nodes = client.node_summaries().await.unwrap_or_default();
    let is_closed = |alloc: &Allocation| {
        let node = nodes.iter().find(|node| node.id == alloc.node_id);
        node.map_or(!nodes.is_empty(), |it| !it.is_ready_and_eligible())
    };
    Ok(gone
        .into_iter()
        .filter(|alloc| !is_closed(alloc))
        .map(|alloc| alloc.node_name.clone())
        .collect())
}
