//! The routes for members, nodes and tokens.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::errors::ClientResult;
use super::transport::Client;
use crate::api::{
    ClusterStatus, DrainRequest, Eligibility, InviteRequest, IssuedToken, MemberKind, MemberStatus,
    NodeSummary, Token, TokenRequest,
};
use crate::model::{Allocation, NodeId};

fn escape_for_path(id: &str) -> String {
    let parts = id.split('-').map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
    parts.collect::<Vec<_>>().join("-")
}

impl Client {
    pub async fn cluster_status(&self) -> ClientResult<ClusterStatus> {
        self.call(self.agent_request(Method::GET, "cluster")).await
    }

    /// The same on either target. Nomad tells of its servers only, to a token that may read as an operator.
    pub async fn raft_members(&self) -> ClientResult<ClusterStatus> {
        if !self.is_nomad() {
            return self.cluster_status().await;
        }
        let get = async |route| {
            self.call::<Value>(self.request(Method::GET, route, "*").query(&[("stale", "")])).await
        };
        let (raft, gossip) = tokio::join!(get("operator/raft/configuration"), get("agent/members"));
        let (raft, gossip) = (raft?, gossip.unwrap_or_default());
        let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
        let member = |server: &Value| {
            let seen = gossip["Members"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|it| it["Name"] == server["Node"]);
            MemberStatus {
                id: text(&server["ID"]).into(),
                name: text(&server["Node"]),
                address: text(&server["Address"]),
                kind: match () {
                    () if server["Leader"] == true => MemberKind::Leader,
                    () if server["Voter"] == true => MemberKind::Voter,
                    () => MemberKind::Learner,
                },
                alive: seen.map(|it| it["Status"] == "alive"),
                leaving: seen.is_some_and(|it| it["Status"] == "leaving"),
                problem: None,
                version: seen.map(|it| text(&it["Tags"]["build"])),
                protocol_level: None,
            }
        };
        let members = raft["Servers"].as_array().into_iter().flatten().map(member).collect();
        Ok(ClusterStatus { problem: None, term: 0, protocol_level: None, members })
    }

    /// The certificate of the cluster's authority, in PEM.
    pub async fn authority(&self) -> ClientResult<String> {
        self.call(self.agent_request(Method::GET, "cluster/authority")).await
    }

    pub async fn invite(&self, request: &InviteRequest) -> ClientResult<String> {
        self.call(self.agent_request(Method::POST, "cluster/invitations").json(request)).await
    }

    pub async fn remove_member(&self, id: &NodeId) -> ClientResult<()> {
        self.call_ignoring_reply(
            self.agent_request(Method::DELETE, &format!("cluster/member/{}", escape_for_path(id))),
        )
        .await
    }

    pub async fn snapshot(&self) -> ClientResult<Box<RawValue>> {
        self.call(self.agent_request(Method::GET, "cluster/snapshot")).await
    }

    pub async fn tokens(&self) -> ClientResult<Vec<Token>> {
        self.list(self.agent_request(Method::GET, "tokens")).await
    }

    pub async fn issue_token(&self, request: &TokenRequest) -> ClientResult<IssuedToken> {
        self.call(self.agent_request(Method::POST, "tokens").json(request)).await
    }

    pub async fn revoke_token(&self, id: &str) -> ClientResult<()> {
        self.call_ignoring_reply(
            self.agent_request(Method::DELETE, &format!("token/{}", escape_for_path(id))),
        )
        .await
    }

    pub async fn node_summaries(&self) -> ClientResult<Vec<NodeSummary>> {
        self.list(self.request(Method::GET, "nodes", "*")).await
    }

    pub async fn namespace_names(&self) -> ClientResult<Vec<String>> {
        let all: Vec<serde_json::Value> = self
            .call(self.request(Method::GET, "namespaces", crate::model::DEFAULT_NAMESPACE))
            .await?;
        Ok(all.iter().filter_map(|it| Some(it["Name"].as_str()?.to_owned())).collect())
    }

    fn node_request(&self, method: Method, node: &NodeId, rest: &str) -> RequestBuilder {
        self.request(method, &format!("node/{}{rest}", escape_for_path(node)), "*")
    }

    /// The node as raw JSON, with every field that the target sends.
    pub async fn node_json(&self, node: &NodeId) -> ClientResult<serde_json::Value> {
        self.call(self.node_request(Method::GET, node, "")).await
    }

    pub async fn allocations_on(&self, node: &NodeId) -> ClientResult<Vec<Allocation>> {
        self.list(self.node_request(Method::GET, node, "/allocations")).await
    }

    pub async fn drain_node(&self, node: &NodeId, request: &DrainRequest) -> ClientResult<()> {
        self.call_ignoring_reply(self.node_request(Method::PUT, node, "/drain").json(request)).await
    }

    pub async fn set_eligibility(&self, node: &NodeId, eligible: bool) -> ClientResult<()> {
        let body = json!({"NodeID": node, "Eligibility": Eligibility::of(eligible)});
        self.call_ignoring_reply(self.node_request(Method::PUT, node, "/eligibility").json(&body))
            .await
    }
}
