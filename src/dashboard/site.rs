//! All that the pages share: the feeds, and the actions that have been started.

use std::sync::Arc;

use super::actions::Actions;
use super::feed::{Feed, Feeds, Latest, Workers};
use super::read::cluster::{Cluster, ClusterReader};
use super::read::events::{History, HistoryReader};
use super::read::job::{JobDetails, JobReader};
use super::read::logs::{LogChoice, LogReader, Logs};
use super::read::nodes::{Nodes, NodesReader};
use super::read::plans::{PlanReader, PlanSource, Plans};
use super::read::usage::{JobUsage, JobUsageReader, NodeUsage, NodeUsageReader};
use super::read::{FollowedJob, Target};
use crate::api::client::Client;
use crate::gitops::status::Selection;
use crate::gitops::watch::Revisions;
use crate::model::{JobKey, Redactor};

pub struct Site {
    pub target: Target,
    pub target_name: String,
    /// What to do if the target does not answer.
    pub remedy: Option<&'static str>,
    pub workers: Workers,
    /// It is `None` unless actions are allowed.
    pub actions: Option<Actions>,
    plan_source: PlanSource,
    cluster: Arc<Feed<Cluster>>,
    details: Feeds<JobKey, JobDetails>,
    usage: Feeds<JobKey, JobUsage>,
    logs: Feeds<LogChoice, Logs>,
    plans: Feeds<(), Plans>,
    history: Feeds<(), History>,
    nodes: Feeds<(), Nodes>,
    node_usage: Feeds<(), NodeUsage>,
}

impl Site {
    pub fn start(
        client: Client,
        target_name: String,
        remedy: Option<&'static str>,
        selection: Selection,
        plan_source: PlanSource,
        actions: Option<Actions>,
    ) -> Self {
        let (target, workers) =
            (Target { client, selection, redactor: Redactor::default() }, Workers::default());
        let revisions = if let PlanSource::Watched(it) = &plan_source {
            it.clone()
        } else {
            Revisions::default()
        };
        Self {
            cluster: Feed::start(ClusterReader::new(target.clone(), revisions), &workers),
            actions,
            target,
            target_name,
            remedy,
            workers,
            plan_source,
            details: Feeds::default(),
            usage: Feeds::default(),
            logs: Feeds::default(),
            plans: Feeds::default(),
            history: Feeds::default(),
            nodes: Feeds::default(),
            node_usage: Feeds::default(),
        }
    }

    pub fn cluster(&self) -> Latest<Cluster> {
        self.cluster.latest()
    }

    fn follow(&self, key: &JobKey) -> FollowedJob {
        FollowedJob {
            target: self.target.clone(),
            key: key.clone(),
            cluster: self.cluster.subscribe(),
        }
    }

    pub fn details(&self, job: &JobKey) -> Latest<JobDetails> {
        self.details.latest(job.clone(), &self.workers, || JobReader::new(self.follow(job)))
    }

    pub fn usage(&self, job: &JobKey) -> Latest<JobUsage> {
        self.usage.latest(job.clone(), &self.workers, || JobUsageReader::new(self.follow(job)))
    }

    pub fn logs(&self, choice: LogChoice) -> Latest<Logs> {
        self.logs.latest(choice.clone(), &self.workers, || {
            LogReader::new(self.follow(&choice.job), choice)
        })
    }

    pub fn plans(&self) -> Latest<Plans> {
        self.plans.latest((), &self.workers, || {
            PlanReader::new(self.target.clone(), self.plan_source.clone(), self.cluster.subscribe())
        })
    }

    /// The plans of a source that no watcher applies, and that may therefore be ahead of the cluster.
    pub fn plans_ahead(&self) -> Option<Arc<Plans>> {
        matches!(self.plan_source, PlanSource::Read(_))
            .then(|| self.plans())
            .filter(|it| !it.is_stale())?
            .value
    }

    pub fn history(&self) -> Latest<History> {
        self.history.latest((), &self.workers, || HistoryReader::new(self.target.clone()))
    }

    pub fn nodes(&self) -> Latest<Nodes> {
        self.nodes.latest((), &self.workers, || NodesReader::new(self.target.clone()))
    }

    pub fn node_usage(&self) -> Latest<NodeUsage> {
        self.node_usage.latest((), &self.workers, || NodeUsageReader(self.target.clone()))
    }
}
