//! This server's copy of the cluster's state, and waiting for it to change.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use openraft::EntryPayload;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use super::topics::Topics;
use super::type_config::{Entry, LogId, SnapshotMeta, StoredMembership};
use crate::agent::control::state::{ApplyResult, State, Topic};

#[derive(Clone, Default)]
pub struct Replica {
    state: Arc<RwLock<State>>,
    /// The last applied entry and membership. They are kept with the state, so that Raft carries
    /// on from here when its store is reopened, and readers never see an older state.
    applied: watch::Sender<SnapshotMeta>,
    /// The writes whose senders wait for an outcome, by tag.
    pending_writes: Arc<Mutex<HashMap<u64, oneshot::Sender<ApplyResult>>>>,
    topics: Arc<Topics>,
}

/// The servers of the Raft group, by id.
#[derive(Default)]
pub struct RaftMembers {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
    /// The new set of voters, while a change of members is in its joint phase.
    pub next_voters: Option<BTreeSet<u64>>,
}

/// Receives the outcome of the write with this tag, once this replica has applied it. The channel
/// closes if a snapshot arrives, because the snapshot may or may not hold the write.
pub struct PendingWrite {
    pub tag: u64,
    pub outcome: oneshot::Receiver<ApplyResult>,
    replica: Replica,
}

impl Drop for PendingWrite {
    fn drop(&mut self) {
        self.replica.pending_writes.lock().remove(&self.tag);
    }
}

#[cfg(test)]
impl Replica {
    /// Changes the state without a log entry, and wakes whoever waits for it.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.write());
        self.topics.notify_all();
        result
    }

    pub fn answer_write(&self, tag: u64, outcome: ApplyResult) {
        self.pending_writes.lock().remove(&tag).map(|sender| sender.send(outcome));
    }
}

impl Replica {
    pub fn read<T>(&self, query: impl FnOnce(&State) -> T) -> T {
        query(&self.state.read())
    }

    /// Waits until `query` returns a value, with no timeout. Until then the query lists the topics
    /// that it has read, and runs again only when one of them changes.
    pub async fn wait_for<T>(&self, mut query: impl FnMut(&State) -> Result<T, Vec<Topic>>) -> T {
        loop {
            // It subscribes before the state can change again.
            match self.read(|state| query(state).map_err(|topics| self.topics.subscribe(topics))) {
                Ok(found) => return found,
                Err(subscription) => subscription.changed().await,
            }
        }
    }

    pub async fn wait_until_applied(&self, log_index: u64) {
        let is_applied =
            |meta: &SnapshotMeta| meta.last_log_id.is_some_and(|id| id.index >= log_index);
        let _ = self.applied.subscribe().wait_for(is_applied).await;
    }

    /// Also returns once an entry of a later term has been applied, because that entry's leader had
    /// all that was ever committed before it.
    pub(super) async fn wait_until_applied_id(&self, id: LogId) {
        let _ = self.applied.subscribe().wait_for(|meta| meta.last_log_id >= Some(id)).await;
    }

    /// Picks a tag for a new write, and starts to listen for its outcome.
    pub fn track_write(&self) -> PendingWrite {
        // The tag is random, so that it differs between servers and between runs of one server.
        let tag = uuid::Uuid::new_v4().as_u64_pair().1;
        let (sender, outcome) = oneshot::channel();
        self.pending_writes.lock().insert(tag, sender);
        PendingWrite { tag, outcome, replica: self.clone() }
    }

    pub fn members(&self) -> RaftMembers {
        let applied = self.applied.borrow();
        let membership = applied.last_membership.membership();
        RaftMembers {
            voters: membership.voter_ids().collect(),
            learners: membership.non_write_voter_ids().collect(),
            next_voters: membership.get_joint_config().get(1).cloned(),
        }
    }

    pub(super) fn applied(&self) -> SnapshotMeta {
        self.applied.borrow().clone()
    }

    pub(super) fn replace(&self, meta: SnapshotMeta, state: State) {
        self.pending_writes.lock().clear();
        // A large state takes long to free, so that is not done under the lock.
        let _old = std::mem::replace(&mut *self.state.write(), state);
        self.applied.send_replace(meta);
        self.topics.notify_all();
    }

    /// The applied index advances last, so that a task that waits for it finds the new state and
    /// its write's outcome in place.
    pub(super) fn apply(&self, entry: Entry) -> io::Result<()> {
        let (id, mut membership, mut changed) = (entry.log_id, None, BTreeSet::new());
        match entry.payload {
            EntryPayload::Normal(batch) => {
                let batch = batch.decode(id.index)?;
                let outcomes =
                    batch.apply_to(&mut self.state.write(), id.leader_id.term, &mut changed);
                for (tag, outcome) in outcomes {
                    self.pending_writes.lock().remove(&tag).map(|sender| sender.send(outcome));
                }
            }
            EntryPayload::Membership(members) => {
                membership = Some(StoredMembership::new(Some(id), members));
                changed.insert(Topic::Machines);
            }
            EntryPayload::Blank => {}
        }
        self.applied.send_modify(|meta| {
            meta.last_log_id = Some(id);
            if let Some(membership) = membership {
                meta.last_membership = membership;
            }
        });
        self.topics.notify(changed);
        Ok(())
    }
}
