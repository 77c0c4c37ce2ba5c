//! The nodes, the volumes and Raft's members. A token may have the right to read only some of them.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;

use super::target::Target;
use crate::api::client::{Changes, ClientError, ClientResult};
use crate::api::{ClusterStatus, NodeSummary, VolumeStatus};
use crate::dashboard::feed::Reader;
use crate::gitops::nodes::NodeLoad;
use crate::gitops::volumes;
use crate::model::Redacted;

const INTERVAL: Duration = Duration::from_secs(5);

pub struct Nodes {
    pub nodes: Result<Vec<(NodeSummary, NodeLoad)>, Redacted>,
    pub volumes: Result<Vec<VolumeStatus>, Redacted>,
    pub raft: Result<ClusterStatus, Redacted>,
}

pub struct NodesReader {
    target: Target,
    changes: Changes,
}

impl NodesReader {
    pub fn new(target: Target) -> Self {
        Self { changes: target.client.changes_with_tasks(), target }
    }

    async fn nodes(&self) -> ClientResult<Vec<(NodeSummary, NodeLoad)>> {
        let mut nodes = self.target.client.node_summaries().await?;
        nodes.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        let loads =
            try_join_all(nodes.iter().map(|it| NodeLoad::read(&self.target.client, it))).await?;
        Ok(nodes.into_iter().zip(loads).collect())
    }
}

#[async_trait(?Send)]
impl Reader for NodesReader {
    type Value = Nodes;

    async fn read(&mut self) -> Result<Nodes, Redacted> {
        let Target { client, selection, .. } = &self.target;
        let failure = |error: ClientError| self.target.failure(error);
        // Without a leader, the members are all that can be read, and all that matters.
        match tokio::join!(
            self.nodes(),
            volumes::list(client, &selection.owners),
            client.raft_members()
        ) {
            (_, _, Err(error @ ClientError::Unreachable { .. })) => Err(failure(error)),
            (nodes, volumes, raft) => Ok(Nodes {
                nodes: nodes.map_err(failure),
                volumes: volumes.map_err(failure),
                raft: raft.map_err(failure),
            }),
        }
    }

    fn interval(&self, took: Duration) -> Duration {
        INTERVAL.max(took * 10)
    }

    async fn changed(&mut self) {
        self.changes.next().await;
    }
}
