//! This server's copy of the cluster's state, and waiting for it to change.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, StoredMembershipOf};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use super::Types;
use super::topics::{Topic, Topics};
use crate::agent::control::state::{Outcome, State};

pub(super) type Meta = SnapshotMetaOf<Types>;

#[derive(Clone, Default)]
pub struct Replica {
    state: Arc<RwLock<State>>,
    /// Kept with the state, so that a store which is reopened carries on from here and readers
    /// never see the past.
    applied: watch::Sender<Meta>,
    awaited: Arc<Mutex<HashMap<u64, oneshot::Sender<Outcome>>>>,
    topics: Topics,
}

/// Who is in the Raft group.
#[derive(Default)]
pub struct Seats {
    pub voters: BTreeSet<u64>,
    pub learners: BTreeSet<u64>,
    /// The voters that a change is leading to, while it is half done.
    pub next_voters: Option<BTreeSet<u64>>,
}

/// The outcome of the write with this tag, once this replica has applied it. The channel closes if
/// a snapshot arrives, which may or may not hold the write.
pub struct Awaited {
    pub tag: u64,
    pub outcome: oneshot::Receiver<Outcome>,
    replica: Replica,
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.replica.awaited.lock().remove(&self.tag);
    }
}

impl Replica {
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.read())
    }

    /// Waits until `look` finds something. The caller owns the deadline.
    pub async fn wait_for<T>(&self, mut look: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.applied.subscribe();
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            // Cannot fail: `self` holds the sender.
            let _ = changes.changed().await;
        }
    }

    /// The same, for a `look` that depends on nothing but the topic.
    pub async fn wait_on<T>(&self, topic: Topic, mut look: impl FnMut(&State) -> Option<T>) -> T {
        loop {
            let changed = self.topics.next(&topic);
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn reach(&self, log_index: u64) {
        let is_there = |meta: &Meta| meta.last_log_id.is_some_and(|id| id.index >= log_index);
        let _ = self.applied.subscribe().wait_for(is_there).await;
    }

    pub fn await_write(&self) -> Awaited {
        // Tags of different servers, and of one server's runs, must not meet.
        let tag = uuid::Uuid::new_v4().as_u64_pair().1;
        let (sender, outcome) = oneshot::channel();
        self.awaited.lock().insert(tag, sender);
        Awaited { tag, outcome, replica: self.clone() }
    }

    pub fn seats(&self) -> Seats {
        let applied = self.applied.borrow();
        let membership = applied.last_membership.membership();
        Seats {
            voters: membership.voter_ids().collect(),
            learners: membership.non_write_voter_ids().collect(),
            next_voters: membership.get_joint_config().get(1).cloned(),
        }
    }

    pub(super) fn meta(&self) -> Meta {
        self.applied.borrow().clone()
    }

    pub(super) fn replace(&self, meta: Meta, state: State) {
        self.awaited.lock().clear();
        *self.state.write() = state;
        self.applied.send_replace(meta);
        self.topics.announce_all();
    }

    /// The position moves last, so whoever has reached it finds the state and the outcomes there.
    pub(super) fn apply(&self, entry: EntryOf<Types>) {
        let (id, mut membership) = (entry.log_id, None);
        let machines = |state: &State| (state.nodes_index(), state.access().version());
        let (index_before, machines_before) = self.read(|state| (state.index(), machines(state)));
        match entry.payload {
            EntryPayload::Normal(batch) => {
                let outcomes = batch.apply_to(&mut self.state.write(), id.leader_id.term);
                for (tag, outcome) in outcomes {
                    self.awaited.lock().remove(&tag).map(|sender| sender.send(outcome));
                }
            }
            EntryPayload::Membership(members) => {
                membership = Some(StoredMembershipOf::<Types>::new(Some(id), members));
            }
            EntryPayload::Blank => {}
        }
        let has_reseated = membership.is_some();
        self.applied.send_modify(|meta| {
            meta.last_log_id = Some(id);
            if let Some(membership) = membership {
                meta.last_membership = membership;
            }
        });
        self.read(|state| {
            if has_reseated || machines(state) != machines_before {
                self.topics.announce(&Topic::Machines);
            }
            for node in state.nodes_reassigned_after(index_before) {
                self.topics.announce(&Topic::Assignment(node.clone()));
            }
        });
    }
}
