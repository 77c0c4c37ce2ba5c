//! The calls for members, nodes and tokens.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use serde_json::value::RawValue;

use super::errors::Answer;
use super::transport::Client;
use crate::api::{
    ClusterStatus, DrainRequest, InviteRequest, IssuedToken, NodeSummary, Token, TokenRequest,
};
use crate::model::{Allocation, NodeId};

fn in_path(id: &str) -> String {
    let parts = id.split('-').map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
    parts.collect::<Vec<_>>().join("-")
}

impl Client {
    pub async fn cluster_status(&self) -> Answer<ClusterStatus> {
        self.call(self.own(Method::GET, "cluster")).await
    }

    /// PEM.
    pub async fn authority(&self) -> Answer<String> {
        self.call(self.own(Method::GET, "cluster/authority")).await
    }

    pub async fn invite(&self, request: &InviteRequest) -> Answer<String> {
        self.call(self.own(Method::POST, "cluster/invitations").json(request)).await
    }

    pub async fn remove_member(&self, id: &NodeId) -> Answer<()> {
        self.perform(self.own(Method::DELETE, &format!("cluster/member/{}", in_path(id)))).await
    }

    pub async fn snapshot(&self) -> Answer<Box<RawValue>> {
        self.call(self.own(Method::GET, "cluster/snapshot")).await
    }

    pub async fn tokens(&self) -> Answer<Vec<Token>> {
        self.list(self.own(Method::GET, "tokens")).await
    }

    pub async fn issue_token(&self, request: &TokenRequest) -> Answer<IssuedToken> {
        self.call(self.own(Method::POST, "tokens").json(request)).await
    }

    pub async fn revoke_token(&self, id: &str) -> Answer<()> {
        self.perform(self.own(Method::DELETE, &format!("token/{}", in_path(id)))).await
    }

    pub async fn node_summaries(&self) -> Answer<Vec<NodeSummary>> {
        self.list(self.request(Method::GET, "nodes", "*")).await
    }

    fn node_request(&self, method: Method, node: &NodeId, rest: &str) -> RequestBuilder {
        self.request(method, &format!("node/{}{rest}", in_path(node)), "*")
    }

    /// As the target describes it.
    pub async fn node_in_full(&self, node: &NodeId) -> Answer<serde_json::Value> {
        self.call(self.node_request(Method::GET, node, "")).await
    }

    pub async fn allocations_on(&self, node: &NodeId) -> Answer<Vec<Allocation>> {
        self.list(self.node_request(Method::GET, node, "/allocations")).await
    }

    pub async fn drain_node(&self, node: &NodeId, request: &DrainRequest) -> Answer<()> {
        self.perform(self.node_request(Method::PUT, node, "/drain").json(request)).await
    }

    pub async fn set_eligibility(&self, node: &NodeId, eligible: bool) -> Answer<()> {
        let body = json!({"NodeID": node, "Eligibility": if eligible { "eligible" } else { "ineligible" }});
        self.perform(self.node_request(Method::PUT, node, "/eligibility").json(&body)).await
    }
}
