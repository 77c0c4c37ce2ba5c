//! Operations on a cluster's nodes, variables and garbage that involve no source and no rollout.

use std::collections::BTreeSet;

use crate::api::client::{Client, ClientError, ClientResult};
use crate::api::{DrainRequest, DrainSpec, DrainState, NodeSummary};
use crate::model::{AllocId, JobKey, Nanos, Variable};

/// In Nomad's API, a negative deadline stops everything at once, and zero means no deadline.
const FORCED_DRAIN: Nanos = Nanos(-1);
const MAX_WRITE_ATTEMPTS: usize = 20;

/// A `deadline` of zero stops everything on the node at once. Also returns how many allocations must
/// leave, counted before the first can.
pub async fn start_drain(
    client: &Client,
    node: &NodeSummary,
    deadline: Nanos,
    ignore_system_jobs: bool,
) -> ClientResult<(DrainSpec, usize)> {
    let deadline = if deadline == Nanos::ZERO { FORCED_DRAIN } else { deadline };
    let spec = DrainSpec { deadline, ignore_system_jobs };
    let (jobs, allocs) = tokio::try_join!(client.jobs(), client.allocations_on(&node.id))?;
    let total = match DrainState::of(&spec, true, &jobs, allocs) {
        DrainState::Running { remaining, .. } => remaining,
        _ => 0,
    };
    let request = DrainRequest { drain_spec: Some(spec), mark_eligible: false };
    client.drain_node(&node.id, &request).await?;
    Ok((spec, total))
}

pub async fn drain_state(
    client: &Client,
    node: &NodeSummary,
    spec: &DrainSpec,
) -> ClientResult<DrainState> {
    let is_draining = client.node_summaries().await?.iter().any(|it| it.id == node.id && it.drain);
    let (jobs, allocs) = tokio::try_join!(client.jobs(), client.allocations_on(&node.id))?;
    let state = DrainState::of(spec, is_draining, &jobs, allocs);
    if is_draining && matches!(state, DrainState::Complete) {
        let mut copying = client.all_allocations().await?;
        copying.retain(|it| it.awaits_data_from(&node.id));
        if let Some(first) = copying.first() {
            return Ok(DrainState::Running {
                remaining: copying.len(),
                waiting_for: DrainState::copy_of(first),
            });
        }
    }
    Ok(state)
}

/// Lets a node take work again, and ends its drain if it has one.
pub async fn enable_node(client: &Client, node: &NodeSummary) -> ClientResult<()> {
    // A node that is empty is not listed as draining, even while its drain has yet to be ended.
    let request = DrainRequest { drain_spec: None, mark_eligible: true };
    client.drain_node(&node.id, &request).await?;
    client.set_eligibility(&node.id, true).await
}

/// How much a garbage collection has removed.
pub struct Collected {
    pub allocations: usize,
    pub jobs: usize,
}

/// The API does not say what it has collected, so this compares the listings before and after.
pub async fn collect_garbage(client: &Client) -> ClientResult<Collected> {
    let (allocs, jobs) = list_ids(client).await?;
    client.collect_garbage().await?;
    let (allocs_left, jobs_left) = list_ids(client).await?;
    Ok(Collected {
        allocations: allocs.difference(&allocs_left).count(),
        jobs: jobs.difference(&jobs_left).count(),
    })
}

async fn list_ids(client: &Client) -> ClientResult<(BTreeSet<AllocId>, BTreeSet<JobKey>)> {
    let (allocs, jobs) = tokio::try_join!(client.all_allocations(), client.jobs())?;
    Ok((
        allocs.into_iter().map(|alloc| alloc.id).collect(),
        jobs.iter().map(|job| job.key()).collect(),
    ))
}

fn is_reserved(path: &str) -> bool {
    path.starts_with(Variable::RESERVED_PREFIX)
}

/// Lists variables without their items. It leaves out trueup's own records, unless `prefix` asks
/// for them.
pub async fn list_variables(
    client: &Client,
    prefix: &str,
    namespace: Option<&str>,
) -> ClientResult<Vec<Variable>> {
    let mut variables = client.variables(prefix, false).await?;
    variables.retain(|it| {
        namespace.is_none_or(|wanted| wanted == it.namespace)
            && (is_reserved(prefix) || !is_reserved(&it.path))
    });
    Ok(variables)
}

/// Says why a user may not write this variable, if there is a reason.
pub fn check_writable(variable: &Variable) -> Result<(), String> {
    variable.check_size().map_err(|why| why.to_string())?;
    match is_reserved(&variable.path) {
        true => Err("paths under trueup/ hold trueup's own records".to_owned()),
        false => Ok(()),
    }
}

/// Sets the given items, and keeps the variable's others unless `replace` is set. A write that
/// loses to another is repeated on top of it, so that neither writer's items are lost.
pub async fn put_items(client: &Client, given: &Variable, replace: bool) -> ClientResult<()> {
    for _ in 0..MAX_WRITE_ATTEMPTS {
        let mut variable = client.variable(given).await?.unwrap_or_else(|| given.clone());
        if replace {
            variable.items.clear();
        }
        variable.items.extend(given.items.clone());
        match client.put_variable(&variable).await {
            Err(ClientError::Conflict) => {}
            outcome => return outcome.map(drop),
        }
    }
    Err(ClientError::Conflict)
}
