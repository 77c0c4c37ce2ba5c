//! Nomad's routes for the agent's health, the servers, the leader and the Raft peers.

use axum::Router;
use axum::extract::State as RouterState;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::{Value, json};

use crate::agent::control::server::Server;
use crate::agent::control::server::http::{ApiError, REGION, Reply, reply};
use crate::agent::control::state::State;
use crate::api::{MemberKind, MemberStatus, split_address};
use crate::model::NodeId;

/// The version of HashiCorp's Raft protocol that its clients expect to see.
const RAFT_PROTOCOL: &str = "3";

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/agent/health", get(health))
        .route("/v1/agent/members", get(members))
        .route("/v1/agent/self", get(agent_self))
        .route("/v1/status/leader", get(leader))
        .route("/v1/status/peers", get(peers))
        .route("/v1/operator/raft/configuration", get(raft_configuration))
}

/// Lists the servers. An agent that does not listen has no address, so it gets a placeholder,
/// because Nomad's clients need one.
async fn servers(server: &Server) -> Vec<MemberStatus> {
    let mut servers = server.cluster_status().await.members;
    servers.retain(|member| member.kind != MemberKind::Worker);
    servers
        .iter_mut()
        .filter(|it| it.address.is_empty())
        .for_each(|it| it.address = "127.0.0.1:0".into());
    servers
}

fn reply_at_nodes_index(server: &Server, body: &impl serde::Serialize) -> Reply {
    reply(server.read(State::nodes_index), body)
}

fn datacenter(server: &Server, node: &NodeId) -> String {
    server.read(|state| state.node(node).map(|node| node.datacenter.clone())).unwrap_or_default()
}

fn as_member(server: &Server, member: &MemberStatus) -> Value {
    let (host, port) = split_address(&member.address).unwrap_or_default();
    let status = match member.alive {
        _ if member.leaving => "leaving",
        Some(true) => "alive",
        Some(false) => "failed",
        None => "none",
    };
    json!({
        "Name": format!("{}.{REGION}", member.name),
        "Addr": host,
        "Port": port,
        "Status": status,
        "Tags": {
            "id": member.id, "role": "nomad", "region": REGION,
            "dc": datacenter(server, &member.id),
            "rpc_addr": host, "port": port.to_string(), "raft_vsn": RAFT_PROTOCOL,
            "build": env!("CARGO_PKG_VERSION"),
        },
    })
}

async fn members(RouterState(server): RouterState<Server>) -> Reply {
    let servers = servers(&server).await;
    let name = servers.iter().find(|it| it.id == server.node).map(|it| &it.name);
    let members: Vec<_> = servers.iter().map(|member| as_member(&server, member)).collect();
    let dc = datacenter(&server, &server.node);
    reply_at_nodes_index(
        &server,
        &json!({"ServerName": name, "ServerRegion": REGION, "ServerDC": dc, "Members": members}),
    )
}

async fn agent_self(RouterState(server): RouterState<Server>) -> Reply {
    let me = servers(&server).await.into_iter().find(|it| it.id == server.node);
    let me = me.ok_or_else(|| ApiError::not_found("member"))?;
    let config = json!({
        "NodeName": me.name, "Region": REGION, "Datacenter": datacenter(&server, &me.id),
        "Version": {"Version": env!("CARGO_PKG_VERSION")},
    });
    let stats = json!({
        "client": {"node_id": me.id},
        "nomad": {"leader": (me.kind == MemberKind::Leader).to_string()},
    });
    reply_at_nodes_index(
        &server,
        &json!({"config": config, "member": as_member(&server, &me), "stats": stats}),
    )
}

async fn health(RouterState(server): RouterState<Server>) -> Reply {
    let error = server.cluster_status().await.problem;
    let status = if error.is_none() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    let component =
        |error: Option<&str>| json!({"ok": error.is_none(), "message": error.unwrap_or("ok")});
    let body = json!({"client": component(None), "server": component(error.as_deref())});
    Ok((status, axum::Json(body)).into_response())
}

/// Returns the leader's address, or an empty string while there is no leader.
async fn leader(RouterState(server): RouterState<Server>) -> Reply {
    let leader = servers(&server).await.into_iter().find(|it| it.kind == MemberKind::Leader);
    reply_at_nodes_index(&server, &leader.map(|leader| leader.address).unwrap_or_default())
}

async fn peers(RouterState(server): RouterState<Server>) -> Reply {
    reply_at_nodes_index(
        &server,
        &servers(&server).await.into_iter().map(|it| it.address).collect::<Vec<_>>(),
    )
}

async fn raft_configuration(RouterState(server): RouterState<Server>) -> Reply {
    let peer = |member: MemberStatus| {
        json!({
            "ID": member.id, "Node": format!("{}.{REGION}", member.name), "Address": member.address,
            "Leader": member.kind == MemberKind::Leader, "Voter": member.kind != MemberKind::Learner,
            "RaftProtocol": RAFT_PROTOCOL,
        })
    };
    let peers: Vec<_> = servers(&server).await.into_iter().map(peer).collect();
    reply_at_nodes_index(
        &server,
        &json!({"Servers": peers, "Index": server.read(State::nodes_index)}),
    )
}
