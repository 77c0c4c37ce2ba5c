//! Nomad's routes for the agent's health, the servers, the leader and the Raft peers.

use axum::Router;
use axum::extract::{Path, State as With};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{get, put};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::control::server::Server;
use crate::agent::control::server::http::{ApiError, Body, REGION, Reply, reply};
use crate::agent::control::state::{Command, Drain, State};
use crate::api::{DrainRequest, MemberStatus, Part, split_address};
use crate::model::{Nanos, NodeId, Time};

/// The version of HashiCorp's Raft protocol that its clients expect to see.
const RAFT_PROTOCOL: &str = "3";
const LONGEST_DRAIN: Nanos = Nanos::from_hours(365 * 24);

pub fn routes() -> Router<Server> {
    Router::new()
        .route("/v1/node/{id}/drain", put(drain).post(drain))
        .route("/v1/node/{id}/eligibility", put(eligibility).post(eligibility))
        .route("/v1/agent/health", get(health))
        .route("/v1/agent/members", get(members))
        .route("/v1/agent/self", get(own))
        .route("/v1/status/leader", get(leader))
        .route("/v1/status/peers", get(peers))
        .route("/v1/operator/raft/configuration", get(raft_configuration))
}

fn changed(index: u64) -> Reply {
    reply(
        index,
        &json!({"EvalIDs": [], "EvalCreateIndex": 0, "NodeModifyIndex": index, "Index": index}),
    )
}

async fn drain(
    With(server): With<Server>,
    Path(node): Path<NodeId>,
    Body(request): Body<DrainRequest>,
) -> Reply {
    let drain = request.drain_spec.map(|spec| Drain {
        deadline: (spec.deadline != Nanos::ZERO)
            .then(|| Time::now() + spec.deadline.clamp(Nanos::ZERO, LONGEST_DRAIN)),
        ignore_system_jobs: spec.ignore_system_jobs,
    });
    let eligibility = |eligible| Command::SetNodeEligibility { node: node.clone(), eligible };
    if drain.is_some() {
        server.write(eligibility(false)).await?;
    }
    let mut applied = server.write(Command::SetNodeDrain { node: node.clone(), drain }).await?;
    if drain.is_none() && request.mark_eligible {
        applied = server.write(eligibility(true)).await?;
    }
    changed(applied.index)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EligibilityRequest {
    eligibility: String,
}

async fn eligibility(
    With(server): With<Server>,
    Path(node): Path<NodeId>,
    Body(request): Body<EligibilityRequest>,
) -> Reply {
    let is_draining = server.read(|state| state.node(&node).is_some_and(|node| node.drain));
    let eligible = match &*request.eligibility {
        "eligible" if is_draining => Err("a node cannot be eligible while it drains"),
        "eligible" => Ok(true),
        "ineligible" => Ok(false),
        _ => Err("Eligibility is `eligible` or `ineligible`"),
    };
    let eligible = eligible.map_err(ApiError::bad_request)?;
    changed(server.write(Command::SetNodeEligibility { node, eligible }).await?.index)
}

/// Lists the servers. An agent that does not listen has no address, so it gets a placeholder,
/// because Nomad's clients need one.
async fn servers(server: &Server) -> Vec<MemberStatus> {
    let mut servers = server.cluster_status().await.members;
    servers.retain(|member| member.part != Part::Worker);
    servers
        .iter_mut()
        .filter(|it| it.address.is_empty())
        .for_each(|it| it.address = "127.0.0.1:0".into());
    servers
}

fn answer(server: &Server, body: &impl serde::Serialize) -> Reply {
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
            "id": member.id, "role": "nomad", "region": REGION, "dc": datacenter(server, &member.id),
            "rpc_addr": host, "port": port.to_string(), "raft_vsn": RAFT_PROTOCOL,
            "build": env!("CARGO_PKG_VERSION"),
        },
    })
}

async fn members(With(server): With<Server>) -> Reply {
    let servers = servers(&server).await;
    let name = servers.iter().find(|it| it.id == server.node).map(|it| &it.name);
    let members: Vec<_> = servers.iter().map(|member| as_member(&server, member)).collect();
    let dc = datacenter(&server, &server.node);
    answer(
        &server,
        &json!({"ServerName": name, "ServerRegion": REGION, "ServerDC": dc, "Members": members}),
    )
}

async fn own(With(server): With<Server>) -> Reply {
    let me = servers(&server).await.into_iter().find(|it| it.id == server.node);
    let me = me.ok_or_else(|| ApiError::not_found("member"))?;
    let config = json!({
        "NodeName": me.name, "Region": REGION, "Datacenter": datacenter(&server, &me.id),
        "Version": {"Version": env!("CARGO_PKG_VERSION")},
    });
    let stats = json!({"client": {"node_id": me.id}, "nomad": {"leader": (me.part == Part::Leader).to_string()}});
    answer(&server, &json!({"config": config, "member": as_member(&server, &me), "stats": stats}))
}

async fn health(With(server): With<Server>) -> Reply {
    let trouble = server.cluster_status().await.trouble;
    let status = if trouble.is_none() { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    let part = |trouble: Option<&str>| json!({"ok": trouble.is_none(), "message": trouble.unwrap_or("ok")});
    let body = json!({"client": part(None), "server": part(trouble.as_deref())});
    Ok((status, axum::Json(body)).into_response())
}

/// Returns the leader's address, or an empty string while there is no leader.
async fn leader(With(server): With<Server>) -> Reply {
    let leader = servers(&server).await.into_iter().find(|it| it.part == Part::Leader);
    answer(&server, &leader.map(|leader| leader.address).unwrap_or_default())
}

async fn peers(With(server): With<Server>) -> Reply {
    answer(&server, &servers(&server).await.into_iter().map(|it| it.address).collect::<Vec<_>>())
}

async fn raft_configuration(With(server): With<Server>) -> Reply {
    let peer = |member: MemberStatus| {
        json!({
            "ID": member.id, "Node": format!("{}.{REGION}", member.name), "Address": member.address,
            "Leader": member.part == Part::Leader, "Voter": member.part != Part::Learner,
            "RaftProtocol": RAFT_PROTOCOL,
        })
    };
    let peers: Vec<_> = servers(&server).await.into_iter().map(peer).collect();
    answer(&server, &json!({"Servers": peers, "Index": server.read(State::nodes_index)}))
}
