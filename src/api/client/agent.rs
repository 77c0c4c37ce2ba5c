//! The routes that ask about trueup's own agent, or control it.

use reqwest::Method;

use super::errors::{Answer, ClientError, optional};
use super::transport::Client;
use crate::api::{AgentInfo, ListenRequest, PullProgress};
use crate::model::Nanos;

impl Client {
    /// False for Nomad, and where the agent does not say.
    pub async fn stands_in_for_consul(&self) -> bool {
        self.call(self.own(Method::GET, "stands-in-for-consul")).await.unwrap_or(false)
    }

    /// `None` from Nomad, which does not count bytes.
    pub async fn pulls(&self) -> Answer<Option<Vec<PullProgress>>> {
        if self.is_nomad() {
            return Ok(None);
        }
        optional(self.call(self.own(Method::GET, "pulls")).await)
    }

    /// `None` from Nomad.
    pub async fn agent(&self) -> Answer<Option<AgentInfo>> {
        let agent = optional(self.call(self.own(Method::GET, "agent")).await);
        if !matches!(agent, Err(ClientError::Unreachable { .. })) {
            self.0.is_nomad.get_or_init(|| !matches!(agent, Ok(Some(_))));
        }
        agent
    }

    pub async fn stop_agent(&self) -> Answer<()> {
        self.perform(self.own(Method::POST, "agent/stop")).await
    }

    /// This and the rest are for the agent's own socket.
    pub async fn open_agent(&self, request: &ListenRequest) -> Answer<String> {
        self.call(self.own(Method::POST, "agent/listen").json(request)).await
    }

    pub async fn drain_own_node(&self, within: Nanos) -> Answer<()> {
        self.perform(self.own(Method::POST, "agent/drain").query(&[("within", within.0)])).await
    }

    /// The names of the node's allocations that have not ended. It waits a while for another
    /// number of them than `known`.
    pub async fn remaining_on_own_node(&self, known: Option<usize>) -> Answer<Vec<String>> {
        self.list(self.own(Method::GET, "agent/drain").query(&[("known", known)])).await
    }

    pub async fn check_leave(&self) -> Answer<()> {
        self.perform(self.own(Method::GET, "agent/leave")).await
    }

    pub async fn leave(&self) -> Answer<()> {
        self.perform(self.own(Method::POST, "agent/leave")).await
    }
}
