//! Answers the other servers' Raft requests, which `network` sends.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;

use super::error::{RaftError, unavailable};
use super::group::{RaftGroup, current_vote};
use super::messages::{
    AppendReply, AppendRequest, SnapshotReply, TransferReply, TransferRequest, VoteReply,
    VoteRequest, decode_snapshot,
};

impl IntoResponse for RaftError {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, self.to_string()).into_response()
    }
}

impl RaftGroup {
    /// These routes check no credentials, so the caller must restrict them to servers.
    pub fn routes(&self) -> Router {
        Router::new()
            .route("/v1/trueup/member/raft/append", post(append))
            .route("/v1/trueup/member/raft/vote", post(vote))
            .route("/v1/trueup/member/raft/pre-vote", post(pre_vote))
            .route("/v1/trueup/member/raft/transfer", post(transfer))
            .route("/v1/trueup/member/raft/snapshot", post(install_snapshot))
            .route("/v1/trueup/member/raft/presence", post(still_leads))
            .with_state(self.clone())
    }
}

async fn append(
    State(group): State<RaftGroup>,
    Json(request): Json<AppendRequest>,
) -> Result<Json<AppendReply>, RaftError> {
    let result = group.raft()?.append_entries(request.into()).await.map_err(unavailable)?;
    Ok(Json(result.into()))
}

async fn vote(
    State(group): State<RaftGroup>,
    Json(request): Json<VoteRequest>,
) -> Result<Json<VoteReply>, RaftError> {
    let raft = group.voting_raft()?;
    let response = raft.vote(request.into_rpc(current_vote(&raft))).await.map_err(unavailable)?;
    Ok(Json(response.into()))
}

async fn pre_vote(
    State(group): State<RaftGroup>,
    Json(request): Json<VoteRequest>,
) -> Result<Json<VoteReply>, RaftError> {
    let raft = group.voting_raft()?;
    let request = request.into_rpc(current_vote(&raft));
    Ok(Json(raft.pre_vote(request).await.map_err(unavailable)?.into()))
}

async fn transfer(
    State(group): State<RaftGroup>,
    Json(request): Json<TransferRequest>,
) -> Result<Json<TransferReply>, RaftError> {
    let result =
        group.voting_raft()?.handle_transfer_leader(request.into()).await.map_err(unavailable)?;
    Ok(Json(result.map_err(Into::into)))
}

async fn install_snapshot(
    State(group): State<RaftGroup>,
    body: Bytes,
) -> Result<Json<SnapshotReply>, RaftError> {
    let (vote, snapshot) = decode_snapshot(&body).map_err(unavailable)?;
    let response =
        group.raft()?.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
    Ok(Json(SnapshotReply { vote: response.vote.into() }))
}

async fn still_leads(State(group): State<RaftGroup>, Json(term): Json<u64>) -> Json<bool> {
    Json(group.still_leads(term).await)
}
