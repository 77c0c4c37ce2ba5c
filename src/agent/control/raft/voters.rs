//! What a leader knows of the other servers, and how it changes who they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::LogIdOf;
use openraft::{ChangeMembers, EmptyNode, Instant};
use serde::{Deserialize, Serialize};

use super::{Group, RaftError, Types, unavailable};

/// Several heartbeats, so that one late answer does not count.
const IN_TOUCH: Duration = Duration::from_millis(1500);
const HAND_OVER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Follower {
    pub in_touch: bool,
    /// How many entries it lacks; `None` until it has acknowledged any.
    pub behind: Option<u64>,
}

impl Group {
    /// Every server of the group by id, this one too. Empty unless this one leads.
    pub fn followers(&self) -> BTreeMap<u64, Follower> {
        let Ok(raft) = self.raft() else { return BTreeMap::new() };
        let metrics: openraft::RaftMetrics<Types> = raft.metrics().borrow_watched().clone();
        let heard = metrics.heartbeat.unwrap_or_default();
        let last = metrics.last_log_index.unwrap_or(0);
        let describe = |(id, matched): (u64, Option<LogIdOf<Types>>)| {
            let heard = heard.get(&id).copied().flatten();
            let in_touch = id == self.id || heard.is_some_and(|at| at.elapsed() < IN_TOUCH);
            (id, Follower { in_touch, behind: matched.map(|it| last.saturating_sub(it.index)) })
        };
        metrics.replication.unwrap_or_default().into_iter().map(describe).collect()
    }

    pub async fn add_learner(&self, id: u64) -> Result<(), RaftError> {
        self.raft()?.add_learner(id, EmptyNode {}, false).await.map(drop).map_err(unavailable)
    }

    pub async fn remove_learner(&self, id: u64) -> Result<(), RaftError> {
        self.change(ChangeMembers::RemoveNodes([id].into())).await
    }

    /// A voter that is left out leaves the group.
    pub async fn set_voters(&self, voters: BTreeSet<u64>) -> Result<(), RaftError> {
        // A server that believes itself alone answers reads without asking anyone.
        let _ = self.standing().wait_for(|it| !it.alone || voters.len() == 1).await;
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await
    }

    async fn change(&self, change: ChangeMembers<u64, EmptyNode>) -> Result<(), RaftError> {
        self.raft()?.change_membership(change, false).await.map(drop).map_err(unavailable)
    }

    /// Passes the lead to the voter that is furthest along, if there is one to take it.
    pub async fn hand_over(&self) {
        let voters = self.replica.seats().voters;
        let candidates = self.followers().into_iter().filter(|(id, follower)| {
            *id != self.id && voters.contains(id) && follower.in_touch && follower.behind.is_some()
        });
        let (Some((heir, _)), Ok(raft)) = (candidates.min_by_key(|(_, it)| it.behind), self.raft())
        else {
            return;
        };
        let _ = raft.trigger().transfer_leader(heir).await;
        let mut standing = self.standing();
        let taken = standing.wait_for(|it| it.leader.is_some_and(|leader| leader != self.id));
        if tokio::time::timeout(HAND_OVER_LIMIT, taken).await.is_ok() {
            tracing::info!("handed the lead over");
        }
    }
}
