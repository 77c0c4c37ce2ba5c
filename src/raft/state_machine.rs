//! Applies the log to the state in memory, and keeps its snapshot.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::Types;
use super::database::{Key, Store, StoreError};
use crate::cluster::State;

type Meta = SnapshotMetaOf<Types>;
type Snapshot = SnapshotOf<Types, Vec<u8>>;

/// This member's copy of the cluster's state.
#[derive(Clone, Default)]
pub struct Replica {
    state: Arc<RwLock<State>>,
    /// Kept with the state, so that a member which is started again carries on from here and
    /// readers never see the past.
    applied: Arc<Mutex<Meta>>,
    changed: watch::Sender<()>,
}

impl Replica {
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.read())
    }

    /// Waits until `look` finds something. The caller owns the deadline.
    pub async fn wait_for<T>(&self, mut look: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            // Cannot fail: `self` holds the sender.
            let _ = changes.changed().await;
        }
    }

    fn replace(&self, applied: Meta, state: State) {
        *self.applied.lock() = applied;
        self.change(|current| *current = state);
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.write());
        self.changed.send_replace(());
        result
    }
}

pub struct StateMachine {
    store: Store,
    replica: Replica,
}

fn stored_snapshot(store: &Store) -> io::Result<Option<Snapshot>> {
    let Some([meta, snapshot]) = store.get_bytes([Key::SnapshotMeta, Key::SnapshotState])? else {
        return Ok(None);
    };
    Ok(Some(Snapshot { meta: serde_json::from_slice(&meta)?, snapshot }))
}

fn state_at_snapshot(store: &Store) -> io::Result<(Meta, State)> {
    match stored_snapshot(store)? {
        Some(stored) => Ok((stored.meta, State::from_snapshot(&stored.snapshot)?)),
        None => Ok(Default::default()),
    }
}

async fn save(store: &Store, meta: Meta, state: Vec<u8>) -> io::Result<()> {
    store
        .commit(move |tables| {
            tables.put(Key::SnapshotMeta, &meta)?;
            tables.put_bytes(Key::SnapshotState, &state)
        })
        .await
}

/// The snapshot with every later entry applied. In a group of one, all that is stored commits.
pub fn replay(store: &Store) -> Result<State, StoreError> {
    let replayed = || {
        let (meta, mut state) = state_at_snapshot(store)?;
        let first = meta.last_log_id.map_or(0, |id| id.index + 1);
        for entry in store.entries::<EntryOf<Types>>(first..)? {
            if let EntryPayload::Normal(batch) = entry.payload {
                batch.apply_to(&mut state);
            }
        }
        Ok(state)
    };
    replayed().map_err(|cause| store.unusable(cause))
}

impl StateMachine {
    pub fn restore(store: Store, replica: Replica) -> Result<Self, StoreError> {
        if replica.applied.lock().last_log_id.is_none() {
            let (applied, state) =
                state_at_snapshot(&store).map_err(|cause| store.unusable(cause))?;
            replica.replace(applied, state);
        }
        Ok(Self { store, replica })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = self.replica.applied.lock();
        Ok((applied.last_log_id, applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.replica.applied.lock().last_log_id = Some(entry.log_id);
            let outcomes = match entry.payload {
                EntryPayload::Normal(batch) => self.replica.change(|state| batch.apply_to(state)),
                EntryPayload::Membership(members) => {
                    self.replica.applied.lock().last_membership =
                        StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                    Vec::new()
                }
                EntryPayload::Blank => Vec::new(),
            };
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let state = self.replica.read(State::clone);
        SnapshotBuilder {
            store: self.store.clone(),
            meta: self.replica.applied.lock().clone(),
            state,
        }
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Vec<u8>) -> io::Result<()> {
        let state = State::from_snapshot(&snapshot)?;
        save(&self.store, meta.clone(), snapshot).await?;
        self.replica.replace(meta.clone(), state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        stored_snapshot(&self.store)
    }
}

pub struct SnapshotBuilder {
    store: Store,
    meta: Meta,
    state: State,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = std::mem::take(&mut self.state);
        let snapshot = tokio::task::spawn_blocking(move || state.to_snapshot()).await??;
        save(&self.store, self.meta.clone(), snapshot.clone()).await?;
        Ok(Snapshot { meta: self.meta.clone(), snapshot })
    }
}
