//! Raft's calls to the other servers. `routes` answers them.

use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Types;
use super::state_machine::Snapshot;
use crate::agent::mesh::MeshSlot;

/// A call may take this long, and a second more for each of these.
const CALL_LIMIT: Duration = Duration::from_secs(2);
const BYTES_PER_SECOND: u64 = 256 << 10;

pub struct Network(pub MeshSlot);

pub struct Peer {
    mesh: MeshSlot,
    id: u64,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, _node: &EmptyNode) -> Peer {
        Peer { mesh: self.0.clone(), id }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

impl Peer {
    async fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &'static str,
        request: &impl Serialize,
    ) -> Result<T, RPCError<Types>> {
        Ok(self.send(route, serde_json::to_vec(request).map_err(unreachable)?).await?)
    }

    async fn send<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &'static str,
        body: Vec<u8>,
    ) -> Result<T, Unreachable<Types>> {
        let mesh = self.mesh.get().cloned().ok_or_else(|| unreachable("not on the network"))?;
        let server = mesh.server(self.id).map_err(unreachable)?;
        let limit = CALL_LIMIT + Duration::from_secs(body.len() as u64 / BYTES_PER_SECOND);
        let call = async move { mesh.call_with_bytes(&server, route, Bytes::from(body)).await };
        // openraft gives up on a heartbeat sooner than a slow link shakes hands. Apart from its
        // caller, the call still ends with a connection for the next one.
        let answer = tokio::spawn(tokio::time::timeout(limit, call)).await;
        answer.map_err(unreachable)?.map_err(unreachable)?.map_err(unreachable)
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self
            .call::<StreamAppendResult<Types>>("raft/append", &request)
            .await?
            .map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call("raft/vote", &request).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call("raft/pre-vote", &request).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call("raft/transfer", &request).await
    }

    /// The vote and the snapshot's description on one line, and then the state.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let head = serde_json::to_vec(&(vote, snapshot.meta)).map_err(unreachable)?;
        tokio::select! {
            answer = self.send("raft/snapshot", [head, snapshot.snapshot].join(&b'\n')) => Ok(answer?),
            closed = cancel => Err(closed.into()),
        }
    }
}
