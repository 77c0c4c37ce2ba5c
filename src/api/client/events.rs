//! What the cluster itself knows of failures, restarts and nodes.

use futures_util::future::try_join_all;
use reqwest::Method;

use super::errors::optional;
use super::{Client, ClientError, ClientResult, wording};
use crate::api::{EventKind, LoggedEvent, NodeSummary};
use crate::model::DEFAULT_NAMESPACE;

impl Client {
    /// Nomad forgets an event with its allocation, so there a watcher has to store them.
    pub fn keeps_events(&self) -> bool {
        !self.is_nomad()
    }

    /// The namespace that stores the events which are about no job or variable.
    pub fn home_namespace(&self) -> &str {
        self.0.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// The agent's own log, or `None` if the target has none.
    pub async fn logged_events(
        &self,
        only: Option<EventKind>,
    ) -> ClientResult<Option<Vec<LoggedEvent>>> {
        if self.is_nomad() {
            return Ok(None);
        }
        let request = self.agent_request(Method::GET, "events").query(&[("kind", only)]);
        optional(self.call(request).await)
    }

    /// The agent's own log, or else what the allocations and nodes still tell of.
    pub async fn cluster_events(&self) -> ClientResult<Vec<LoggedEvent>> {
        if let Some(logged) = self.logged_events(None).await? {
            return Ok(logged);
        }
        let (allocs, nodes) = tokio::try_join!(self.all_allocations(), self.visible_nodes())?;
        let of_nodes = try_join_all(nodes.iter().map(|node| self.events_of_node(node))).await?;
        Ok(allocs.iter().flat_map(LoggedEvent::of_allocation).chain(of_nodes.concat()).collect())
    }

    /// There are none for a token that has no rights on nodes.
    pub async fn visible_nodes(&self) -> ClientResult<Vec<NodeSummary>> {
        match self.node_summaries().await {
            Err(ClientError::Denied { .. }) => Ok(Vec::new()),
            nodes => nodes,
        }
    }

    pub async fn events_of_node(&self, node: &NodeSummary) -> ClientResult<Vec<LoggedEvent>> {
        let json = optional(self.node_json(&node.id).await)?.unwrap_or_default();
        Ok(wording::node_events(&node.name, &json))
    }
}
