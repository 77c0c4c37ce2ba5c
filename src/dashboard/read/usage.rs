//! Measures CPU and memory: a job's over the last minutes, and each node's now.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_trait::async_trait;

use super::cluster::FollowedJob;
use super::target::Target;
use crate::dashboard::feed::Reader;
use crate::gitops::usage::{CpuAndMemory, Measurement, measure, sums_by};
use crate::model::{Nanos, NodeId, Redacted, Time, short_id};

pub const GRAPH_SPAN: Nanos = Nanos::from_mins(5);
const POINT_EVERY: Duration = Duration::from_secs(2);
const NODES_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct JobUsage {
    /// It is `None` if no task has run while the job was measured.
    pub total: Option<Series>,
    /// By the task's name, its slot and its allocation.
    pub tasks: BTreeMap<(String, String, String), Series>,
}

#[derive(Clone)]
pub struct Series {
    pub now: Measurement,
    /// `None` is a moment at which the usage was unknown.
    pub points: VecDeque<(Time, Option<CpuAndMemory>)>,
}

impl Series {
    fn after(before: Option<Self>, now: Measurement, at: Time) -> Self {
        let mut points = before.map(|it| it.points).unwrap_or_default();
        points.push_back((at, now.used.clone().ok()));
        points.retain(|it| it.0 + GRAPH_SPAN >= at);
        Self { now, points }
    }
}

pub struct JobUsageReader {
    job: FollowedJob,
    usage: JobUsage,
}

impl JobUsageReader {
    pub fn new(job: FollowedJob) -> Self {
        Self { job, usage: JobUsage::default() }
    }
}

#[async_trait(?Send)]
impl Reader for JobUsageReader {
    type Value = JobUsage;
    /// Somebody who goes to the logs and comes back finds no gap.
    const KEPT: Duration = Duration::from_secs(120);

    async fn read(&mut self) -> Result<JobUsage, Redacted> {
        let status = self.job.status()?;
        let measured = measure(&self.job.target.client, status.reading.facts.allocations()).await;
        let (JobUsage { total, mut tasks }, at) = (std::mem::take(&mut self.usage), Time::now());
        let nothing = || Measurement {
            given: CpuAndMemory::default(),
            used: Err("no task is running".to_owned()),
        };
        let sum = Measurement::sum(measured.iter().map(|it| it.2.clone()))
            .or(total.as_ref().map(|_| nothing()));
        self.usage.total = sum.map(|sum| Series::after(total, sum, at));
        for (alloc, task, measurement) in measured {
            let name = (task.to_owned(), alloc.slot_name(), short_id(&alloc.id).to_owned());
            let series = Series::after(tasks.remove(&name), measurement, at);
            self.usage.tasks.insert(name, series);
        }
        Ok(self.usage.clone())
    }

    fn interval(&self, took: Duration) -> Duration {
        POINT_EVERY.saturating_sub(took)
    }
}

/// What the tasks on each node use together.
pub type NodeUsage = BTreeMap<NodeId, Measurement>;

pub struct NodeUsageReader(pub Target);

#[async_trait(?Send)]
impl Reader for NodeUsageReader {
    type Value = NodeUsage;

    async fn read(&mut self) -> Result<NodeUsage, Redacted> {
        sums_by(&self.0.client, |alloc| alloc.node_id.clone())
            .await
            .map_err(|it| self.0.failure(it))
    }

    fn interval(&self, took: Duration) -> Duration {
        NODES_EVERY.max(took * 2)
    }
}
