//! Elects at once when the leader's process has ended, instead of waiting out its silence.
//!
//! Each follower keeps a call to the leader open. One that learns that the leader is gone only
//! stops vouching for it and asks for pre-votes, so it takes a majority that has seen the same.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;

use super::{Group, Raft};
use crate::agent::mesh::CallError;

/// How long the leader holds a call, and how long a follower waits for its end.
const HOLD: Duration = Duration::from_secs(20);
const CALL_LIMIT: Duration = Duration::from_secs(25);
const FIRST_RETRY: Duration = Duration::from_millis(2);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Followers stand for election in turn, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(60);
/// Lets the others notice too before the first one asks them.
const FIRST_TURN: Duration = Duration::from_millis(10);
/// No server has this id, so a transfer to it only ends the lease.
const NOBODY: u64 = 0;

impl Group {
    /// The leader's side: whether it still leads in this term, as soon as it does not.
    pub(super) async fn still_leads(&self, term: u64) -> bool {
        let mut standing = self.standing();
        // Followers can hear of a new leader before its own standing says so.
        let ended = standing.wait_for(|it| it.broken.is_some() || it.term > term);
        tokio::time::timeout(HOLD, ended).await.is_err()
    }

    /// Never returns.
    pub(super) async fn watch_leaders(&self, raft: &Raft) {
        let mut standing = self.standing();
        loop {
            let now = standing.borrow_and_update().clone();
            let other = now.leader.filter(|&leader| leader != self.id);
            tokio::select! {
                _ = standing.changed() => {}
                () = self.watch(raft, other.unwrap_or(NOBODY), now.term), if other.is_some() => {}
            }
        }
    }

    async fn watch(&self, raft: &Raft, leader: u64, term: u64) {
        let mut pause = FIRST_RETRY;
        loop {
            let ask = async {
                let mesh = self.mesh.get().ok_or(CallError::Failed(String::new()))?;
                mesh.call(&mesh.server(leader)?, "raft/presence", &term).await
            };
            match tokio::time::timeout(CALL_LIMIT, ask).await {
                Ok(Ok(true)) => pause = FIRST_RETRY,
                Ok(Ok(false) | Err(CallError::ConnectionRefused(_))) => self.stand(raft, leader).await,
                Ok(Err(_)) | Err(_) => {
                    tokio::time::sleep(pause).await;
                    pause = SLOWEST_RETRY.min(pause * 2);
                }
            }
        }
    }

    async fn stand(&self, raft: &Raft, leader: u64) {
        let vote = raft.server_metrics().borrow_watched().vote;
        if vote.leader_id.node_id == leader {
            let _ =
                raft.handle_transfer_leader(TransferLeaderRequest::new(vote, NOBODY, None)).await;
        }
        let mut voters = self.replica.seats().voters;
        voters.remove(&leader);
        let before = voters.range(..self.id).count() as u32;
        tokio::time::sleep(FIRST_TURN + TURN * before).await;
        let _ = raft.trigger().elect(true).await;
        tokio::time::sleep(TURN * (voters.len() as u32 + 1 - before)).await;
    }
}
