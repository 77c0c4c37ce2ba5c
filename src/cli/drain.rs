//! Waiting for a node to empty, with a bar on a terminal and plain lines elsewhere.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use super::bars::Bars;
use super::exit::{Exit, Failure};
use super::output::{self, count, inert};
use crate::api::client::{Answer, Client, ClientError};
use crate::api::record::Record;
use crate::api::{DrainSpec, NodeSummary};
use crate::gitops::reconcile::{Amount, Progress};
use crate::model::{Allocation, DEFAULT_NAMESPACE, JobKey, JobKind, Nanos, Time};

/// After the deadline, for the tasks that are then told to stop.
pub const LAST_STOPS: Nanos = Nanos::from_mins(5);
/// A node that goes down changes no job at first.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

struct Meter {
    /// Bars are labelled as jobs are.
    label: JobKey,
    bars: Option<Bars>,
    most: usize,
    said: String,
    deadline: Option<Time>,
}

impl Meter {
    fn new(name: &str, within: Nanos) -> Self {
        Self {
            label: JobKey::new(DEFAULT_NAMESPACE, name),
            bars: std::io::stderr().is_terminal().then(Bars::default),
            most: 0,
            said: String::new(),
            deadline: (within > Nanos::ZERO).then(|| Time::now() + within),
        }
    }

    fn show(&mut self, left: usize, waiting_for: String) {
        self.most = self.most.max(left);
        let (done, wanted) = ((self.most - left) as u32, self.most as u32);
        let progress = Progress {
            doing: "draining".to_owned(),
            amount: Some(Amount::Allocations { done, wanted, state: "stopped" }),
            detail: Some(waiting_for),
            gives_up_at: self.deadline.filter(|&deadline| deadline > Time::now()),
        };
        if let Some(bars) = &mut self.bars {
            bars.show(&self.label, &progress);
        } else if std::mem::replace(&mut self.said, progress.reason()) != self.said {
            output::progress(&inert(&format!("{}: {}", self.label, self.said)));
        }
    }
}

async fn within<T>(limit: Nanos, wait: impl Future<Output = Answer<T>>) -> Result<T, Failure> {
    let late = |_| {
        Failure::new(
            Exit::TimedOut,
            format!("allocations are still running after {limit}; the drain goes on"),
        )
    };
    Ok(tokio::time::timeout(limit.to_std(), wait).await.map_err(late)??)
}

/// Drains the node of the agent on this socket until that agent starts again.
pub async fn own_node(client: &Client, deadline: Nanos, limit: Nanos) -> Result<(), Failure> {
    let drain = async {
        client.drain_own_node(deadline).await?;
        let (mut meter, mut known) = (Meter::new("this node", deadline), None);
        loop {
            let left = client.remaining_on_own_node(known).await?;
            let Some(first) = left.first() else { return Ok(()) };
            meter.show(
                left.len(),
                format!("waiting for {} to stop, such as {first}", count(left.len(), "allocation")),
            );
            known = Some(left.len());
        }
    };
    within(limit, drain).await
}

/// Follows a drain that has begun. Returns how many allocations it has seen stop.
pub async fn follow(
    client: &Client,
    node: &NodeSummary,
    spec: &DrainSpec,
    limit: Nanos,
) -> Result<usize, Failure> {
    let (mut meter, mut changes) =
        (Meter::new(&node.name, spec.deadline), client.changes_anywhere(Record::PATH_PREFIX));
    let follow = async {
        loop {
            let _ = tokio::time::timeout(LOOK_AGAIN, changes.next()).await;
            match look(client, node, spec).await {
                Ok((0, _)) => return Ok(meter.most),
                Ok((left, waiting_for)) => meter.show(left, waiting_for),
                // The server that is asked may be electing, or restarting.
                Err(ClientError::Unreachable { cause, .. }) => meter.show(meter.most, cause),
                Err(error) => return Err(error),
            }
        }
    };
    within(limit, follow).await
}

/// How many allocations have yet to end, and what the next one waits for.
async fn look(client: &Client, node: &NodeSummary, spec: &DrainSpec) -> Answer<(usize, String)> {
    // Read first: a drain that has ended by then has left nothing behind, unless it was called off.
    let drains = client.node_summaries().await?.iter().any(|it| it.id == node.id && it.drain);
    let (jobs, mut left) = tokio::try_join!(client.jobs(), client.allocations_on(&node.id))?;
    let is_system = |kind| matches!(kind, JobKind::System | JobKind::Sysbatch);
    let ignored: BTreeSet<_> = jobs
        .iter()
        .filter(|job| spec.ignore_system_jobs && is_system(job.kind))
        .map(|job| job.key())
        .collect();
    left.retain(|alloc| !alloc.has_ended() && !ignored.contains(&alloc.job_key()));
    left.sort_by_key(Allocation::is_wanted);
    let Some(next) = left.first() else { return Ok((0, String::new())) };
    if !drains && next.is_wanted() {
        return Err(ClientError::Conflict);
    }
    let job = jobs.iter().find(|job| job.key() == next.job_key());
    let waiting_for = match job {
        _ if !next.is_wanted() => format!("{} is stopping", next.name),
        Some(job) if job.job_summary.summary.values().any(|group| group.queued > 0) => {
            format!("{} waits for room on another node", next.name)
        }
        Some(job) if job.kind.is_batch() => format!("{} may finish first", next.name),
        _ => format!("{} waits for the replacements before it to be healthy", next.name),
    };
    Ok((left.len(), waiting_for))
}
