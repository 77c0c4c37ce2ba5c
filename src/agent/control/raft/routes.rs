//! Answers the other servers' Raft calls. The caller of `routes` decides who may make them.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::state_machine::Snapshot;
use super::{Group, Raft, RaftError, unavailable};

impl IntoResponse for RaftError {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, self.to_string()).into_response()
    }
}

impl Group {
    pub fn routes(&self) -> Router {
        let presence =
            async |State(group): State<Self>, Json(term)| Json(group.still_leads(term).await);
        Router::new()
            .route(
                "/v1/trueup/member/raft/append",
                rpc(async |raft, it| {
                    raft.append_entries(it).await.map(
                        |it| -> openraft::raft::StreamAppendResult<super::Types> {
                            it.map_err(Into::into)
                        },
                    )
                }),
            )
            .route("/v1/trueup/member/raft/vote", rpc(async |raft, it| raft.vote(it).await))
            .route("/v1/trueup/member/raft/pre-vote", rpc(async |raft, it| raft.pre_vote(it).await))
            .route(
                "/v1/trueup/member/raft/transfer",
                rpc(async |raft, it| raft.handle_transfer_leader(it).await),
            )
            .route("/v1/trueup/member/raft/snapshot", post(install_snapshot))
            .route("/v1/trueup/member/raft/presence", post(presence))
            .with_state(self.clone())
    }
}

fn rpc<Asked, Answer, Error, Answering>(
    answer: impl FnOnce(Raft, Asked) -> Answering + Clone + Send + Sync + 'static,
) -> MethodRouter<Group>
where
    Asked: DeserializeOwned + Send + 'static,
    Answer: Serialize + 'static,
    Error: std::fmt::Display,
    Answering: Future<Output = Result<Answer, Error>> + Send,
{
    post(|State(group): State<Group>, Json(asked): Json<Asked>| async move {
        let raft = group.raft()?;
        answer(raft, asked).await.map(Json).map_err(unavailable)
    })
}

async fn install_snapshot(State(group): State<Group>, body: Bytes) -> Result<Response, RaftError> {
    let mut parts = body.splitn(2, |&byte| byte == b'\n');
    let (vote, meta) =
        serde_json::from_slice(parts.next().unwrap_or_default()).map_err(unavailable)?;
    let snapshot = Snapshot { meta, snapshot: parts.next().unwrap_or_default().to_vec() };
    let answer = group.raft()?.install_full_snapshot(vote, snapshot).await;
    Ok(Json(answer.map_err(unavailable)?).into_response())
}
