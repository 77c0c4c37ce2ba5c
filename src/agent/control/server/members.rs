//! The status of the cluster's members, and the removal of a member.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, State as With};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router};

use super::http::Body;
use super::member_routes::internal;
use super::{ApiError, Server, Snapshot, seating};
use crate::agent::control::raft::Follower;
use crate::agent::control::state::{AccessCommand, Command, State};
use crate::agent::mesh::{self, Invitation};
use crate::api::{ClusterStatus, InviteRequest, Member, MemberStatus, Part};
use crate::model::{Nanos, NodeId, NodeStatus, Time};

const LONGEST_INVITATION: Nanos = Nanos::from_hours(7 * 24);
const REMOVAL_LIMIT: Duration = Duration::from_secs(20);
const LEADER_LIMIT: Duration = Duration::from_secs(2);

pub fn routes() -> Router<Server> {
    let status = async |With(server): With<Server>| Json(server.cluster_status().await);
    let authority = async |With(server): With<Server>| {
        server.mesh()?.authority_certificate().map(Json).map_err(internal)
    };
    let remove = async |With(server): With<Server>, Path(id): Path<NodeId>| {
        server.remove_member(&id).await.map(Json)
    };
    let snapshot = async |With(server): With<Server>| {
        let state = server.read(State::clone);
        let taken = tokio::task::spawn_blocking(move || Snapshot::of(&state)).await;
        taken.map_err(internal)?.map(Json).map_err(internal)
    };
    Router::new()
        .route("/v1/trueup/cluster", get(status))
        .route("/v1/trueup/cluster/authority", get(authority))
        .route("/v1/trueup/cluster/invitations", post(invite))
        .route("/v1/trueup/cluster/member/{id}", delete(remove))
        .route("/v1/trueup/cluster/snapshot", get(snapshot))
}

async fn invite(
    With(server): With<Server>,
    Body(request): Body<InviteRequest>,
) -> Result<Json<String>, ApiError> {
    if request.ttl <= Nanos::ZERO || request.ttl > LONGEST_INVITATION {
        return Err(ApiError::bad_request(format!(
            "an invitation lasts for more than 0s, and at most {LONGEST_INVITATION}"
        )));
    }
    let mesh = server.mesh()?;
    let servers = [mesh.me()].into_iter().chain(mesh.other_servers());
    let invitation = Invitation {
        authority: mesh.membership().authority,
        secret: mesh::new_secret().map_err(internal)?,
        addresses: servers.map(|server| server.address).collect(),
    };
    let (digest, expires) = (mesh::digest(&invitation.secret), Time::now() + request.ttl);
    let command = AccessCommand::Invite { digest, server: request.server, expires };
    server.write(Command::Access(command)).await?;
    Ok(Json(invitation.to_string()))
}

impl Server {
    /// Lists the members with their Raft ids. A single machine that does not listen on the network
    /// counts as a member too.
    pub(super) fn members(&self) -> Vec<Member> {
        let members: Vec<_> = self.read(|state| state.access().members().cloned().collect());
        match self.group.mesh.get() {
            _ if !members.is_empty() => members,
            // Until a restarted server finds a quorum, its replica may be so old that it has no
            // members yet.
            Some(mesh) => mesh.roster().servers,
            None => vec![Member {
                id: self.node.clone(),
                raft_id: Some(self.group.id),
                ..Member::default()
            }],
        }
    }

    /// The followers as the leader sees them. The map is empty if the leader does not answer.
    async fn followers(&self) -> BTreeMap<u64, Follower> {
        let leader = self.group.standing().borrow().leader;
        let ask = async {
            let mesh = self.group.mesh.get()?;
            mesh.call(&mesh.server(leader?).ok()?, "followers", &()).await.ok()
        };
        if leader == Some(self.group.id) {
            return self.group.followers();
        }
        tokio::time::timeout(LEADER_LIMIT, ask).await.ok().flatten().unwrap_or_default()
    }

    /// This also works without a quorum, which is when it is needed most.
    pub(super) async fn cluster_status(&self) -> ClusterStatus {
        let unreached = self.catch_up().await.err().map(|error| error.to_string());
        let followers = if unreached.is_none() { self.followers().await } else { BTreeMap::new() };
        let standing = self.group.standing().borrow().clone();
        let trouble = unreached.or(standing.broken);
        let seats = self.group.replica.seats();
        let voters = seats.next_voters.map_or(seats.voters.clone(), |next| &next & &seats.voters);
        let describe = |member: Member| {
            let node = self.read(|state| state.node(&member.id).cloned());
            let (part, alive) = match member.raft_id {
                None => (Part::Worker, node.as_ref().map(|it| it.status == NodeStatus::Ready)),
                Some(id) if trouble.is_none() && standing.leader == Some(id) => {
                    (Part::Leader, Some(true))
                }
                Some(id) => {
                    let is_learner = trouble.is_none() && !voters.contains(&id);
                    let part = if is_learner { Part::Learner } else { Part::Voter };
                    (part, followers.get(&id).map(|follower| follower.in_touch))
                }
            };
            MemberStatus {
                name: node.map(|node| node.name.clone()).unwrap_or_default(),
                alive: if member.id == self.node {
                    Some(true)
                } else {
                    alive.filter(|_| trouble.is_none())
                },
                id: member.id,
                address: member.address,
                leaving: member.leaving,
                part,
            }
        };
        let mut members: Vec<_> = self.members().into_iter().map(describe).collect();
        members.sort_by_key(|it| (it.part == Part::Worker, it.name.clone(), it.address.clone()));
        ClusterStatus { trouble, term: standing.term, members }
    }

    pub(super) async fn check_removal(&self, id: &NodeId) -> Result<(), ApiError> {
        let member = self.members().into_iter().find(|member| member.id == *id);
        let member = member.ok_or_else(|| ApiError::not_found("member"))?;
        let mut voters = self.group.replica.seats().voters;
        if !member.raft_id.is_some_and(|id| voters.remove(&id)) {
            Ok(())
        } else if voters.is_empty() {
            Err(ApiError::bad_request("the cluster's only server cannot be removed"))
        } else if !seating::have_quorum(&voters, &self.followers().await) {
            Err(ApiError::bad_request(
                "the servers that would remain are not a live majority; remove the dead ones first",
            ))
        } else {
            Ok(())
        }
    }

    /// Removes a member, and returns once it is locked out of the cluster.
    pub(super) async fn remove_member(&self, id: &NodeId) -> Result<(), ApiError> {
        self.check_removal(id).await?;
        self.write(Command::Access(AccessCommand::Dismiss(id.clone()))).await?;
        let gone = async {
            match self.group.mesh.get().filter(|_| *id == self.node) {
                // Once this server has left the Raft group, its replica gets no more entries. Its
                // node learns of the removal from the other servers.
                Some(mesh) => mesh.until_removed().await,
                None => {
                    self.wait_for(|state| state.access().member(id).is_none().then_some(())).await
                }
            }
        };
        tokio::time::timeout(REMOVAL_LIMIT, gone).await.map_err(|_| {
            let why = "the member is marked for removal, which the leader has not finished yet";
            ApiError(StatusCode::SERVICE_UNAVAILABLE, why.into())
        })
    }
}
