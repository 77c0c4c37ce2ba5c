//! Starts an election as soon as the leader's process has ended, instead of after the election
//! timeout.
//!
//! Each follower keeps a long poll to the leader open. A follower that finds the leader gone only
//! drops the leader's lease and asks for pre-votes. It therefore wins only if a majority has seen
//! the same, and one mistaken follower cannot depose a live leader.

use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tokio::time::{sleep, timeout};

use super::group::{Raft, RaftGroup, current_vote};
use crate::agent::mesh::CallError;
use crate::host::Backoff;

/// How long the leader keeps a poll open before it answers that it still leads.
const POLL_DURATION: Duration = Duration::from_secs(20);
/// How long a follower waits for that answer.
const POLL_TIMEOUT: Duration = Duration::from_secs(25);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(2);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
/// Followers campaign this far apart, in the order of their ids, so that the vote is not split.
const CAMPAIGN_STAGGER: Duration = Duration::from_millis(60);
/// Gives the other followers time to find the leader gone before the first one asks for votes.
const FIRST_CAMPAIGN_DELAY: Duration = Duration::from_millis(10);
/// No server has this id, so a leadership transfer to it only ends the leader's lease.
const NOBODY: u64 = 0;

impl RaftGroup {
    /// Answers a follower's poll: false as soon as this server stops leading in `term`, and
    /// otherwise true after `POLL_DURATION`.
    pub(super) async fn still_leads(&self, term: u64) -> bool {
        let mut status = self.status();
        // `leader` is not checked, because followers can learn of a new leader before that
        // leader's own status shows it.
        let ended = status.wait_for(|it| it.store_error.is_some() || it.term > term);
        timeout(POLL_DURATION, ended).await.is_err()
    }

    /// Polls whichever other server leads. Never returns.
    pub(super) async fn watch_leader(&self, raft: &Raft) {
        let mut status = self.status();
        loop {
            let now = status.borrow_and_update().clone();
            let leader = now.leader.filter(|&leader| leader != self.id);
            let poll = self.poll_leader(raft, leader.unwrap_or(NOBODY), now.term);
            tokio::select! {
                _ = status.changed() => {}
                () = poll, if leader.is_some() => {}
            }
        }
    }

    async fn poll_leader(&self, raft: &Raft, leader: u64, term: u64) {
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        loop {
            let still_leads = async {
                let mesh = self.mesh.get().ok_or(CallError::Failed(String::new()))?;
                mesh.call(&mesh.server(leader)?, "raft/presence", &term).await
            };
            match timeout(POLL_TIMEOUT, still_leads).await {
                Ok(Ok(true)) => backoff.reset(),
                Ok(Ok(false) | Err(CallError::ConnectionRefused(_))) => {
                    self.campaign(raft, leader).await;
                }
                Ok(Err(_)) | Err(_) => backoff.wait().await,
            }
        }
    }

    /// Asks for pre-votes in this server's turn, and returns once every voter has had a turn.
    async fn campaign(&self, raft: &Raft, lost_leader: u64) {
        let vote = current_vote(raft);
        if vote.leader_id.node_id == lost_leader {
            let end_lease = TransferLeaderRequest::new(vote, NOBODY, None);
            let _ = raft.handle_transfer_leader(end_lease).await;
        }
        let mut voters = self.replica.members().voters;
        voters.remove(&lost_leader);
        let earlier_turns = voters.range(..self.id).count() as u32;
        sleep(FIRST_CAMPAIGN_DELAY + CAMPAIGN_STAGGER * earlier_turns).await;
        let _ = raft.trigger().elect(true).await;
        sleep(CAMPAIGN_STAGGER * (voters.len() as u32 + 1 - earlier_turns)).await;
    }
}
