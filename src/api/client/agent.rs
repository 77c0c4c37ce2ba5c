//! The routes that ask about trueup's own agent, or control it.

use reqwest::Method;

use super::errors::{ClientError, ClientResult, optional};
use super::transport::{Client, REQUEST_TIMEOUT};
use crate::api::{AgentInfo, ListenRequest, PullProgress};
use crate::model::Nanos;

impl Client {
    /// Whether the agent serves Consul services and keys itself, because no node is connected to a
    /// Consul. It is false for Nomad, and if the request fails.
    pub async fn emulates_consul(&self) -> bool {
        self.call(self.agent_request(Method::GET, "stands-in-for-consul")).await.unwrap_or(false)
    }

    /// The image pulls in progress. Returns `None` for Nomad, which does not report their progress.
    pub async fn pulls(&self) -> ClientResult<Option<Vec<PullProgress>>> {
        if self.is_nomad() {
            return Ok(None);
        }
        optional(self.call(self.agent_request(Method::GET, "pulls")).await)
    }

    /// Describes the agent, or returns `None` for Nomad. This is also how the client learns which
    /// of the two it is talking to.
    pub async fn agent(&self) -> ClientResult<Option<AgentInfo>> {
        let agent = optional(self.call(self.agent_request(Method::GET, "agent")).await);
        if !matches!(agent, Err(ClientError::Unreachable { .. })) {
            self.0.is_nomad.get_or_init(|| !matches!(agent, Ok(Some(_))));
        }
        agent
    }

    pub async fn stop_agent(&self) -> ClientResult<()> {
        self.call_ignoring_reply(self.agent_request(Method::POST, "agent/stop")).await
    }

    /// Makes the agent listen on the network. This route and those below work only on the agent's
    /// own socket.
    pub async fn start_listening(&self, request: &ListenRequest) -> ClientResult<String> {
        self.call(self.agent_request(Method::POST, "agent/listen").json(request)).await
    }

    pub async fn drain_own_node(&self, within: Nanos) -> ClientResult<()> {
        self.call_ignoring_reply(
            self.agent_request(Method::POST, "agent/drain").query(&[("within", within.0)]),
        )
        .await
    }

    /// What each of the node's allocations that have not ended waits for. The agent waits a while
    /// for their number to differ from `known`.
    pub async fn remaining_on_own_node(&self, known: Option<usize>) -> ClientResult<Vec<String>> {
        let request = self.agent_request(Method::GET, "agent/drain").query(&[("known", known)]);
        self.decode(self.send(request.timeout(REQUEST_TIMEOUT)).await?).await
    }

    pub async fn check_leave(&self) -> ClientResult<()> {
        self.call_ignoring_reply(self.agent_request(Method::GET, "agent/leave")).await
    }

    pub async fn leave(&self) -> ClientResult<()> {
        self.call_ignoring_reply(self.agent_request(Method::POST, "agent/leave")).await
    }
}
