//! Applies the log to the replica, and keeps its snapshot.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, StoredMembershipOf};

use super::database::{Key, Store, StoreError, Tables};
use super::replica::Meta;
use super::{Replica, Types};
use crate::cluster::State;

pub type Snapshot = SnapshotOf<Types, Vec<u8>>;

/// A snapshot costs as much as the state is large, so a large state gets fewer.
const THINGS_SAVED_PER_ENTRY: usize = 8;

pub struct StateMachine {
    store: Store,
    replica: Replica,
    entries_since_snapshot: usize,
}

fn stored_snapshot(store: &Store) -> io::Result<Option<Snapshot>> {
    let Some([meta, snapshot]) = store.get_bytes([Key::SnapshotMeta, Key::SnapshotState])? else {
        return Ok(None);
    };
    Ok(Some(Snapshot { meta: serde_json::from_slice(&meta)?, snapshot }))
}

pub fn state_at_snapshot(store: &Store) -> io::Result<(Meta, State)> {
    match stored_snapshot(store)? {
        Some(stored) => Ok((stored.meta, State::from_snapshot(&stored.snapshot)?)),
        None => Ok(Default::default()),
    }
}

pub fn put_snapshot(tables: &mut Tables, meta: &Meta, state: &[u8]) -> io::Result<()> {
    // One that was being built while a newer one arrived must not take its place.
    let stored: Option<Meta> = tables.get(Key::SnapshotMeta)?;
    if stored.is_some_and(|stored| stored.last_log_id > meta.last_log_id) {
        return Ok(());
    }
    tables.put(Key::SnapshotMeta, meta)?;
    tables.put_bytes(Key::SnapshotState, state)
}

async fn save(store: &Store, meta: Meta, state: Vec<u8>) -> io::Result<()> {
    store.commit(move |tables| put_snapshot(tables, &meta, &state)).await
}

impl StateMachine {
    pub fn restore(store: Store, replica: Replica) -> Result<Self, StoreError> {
        if replica.meta().last_log_id.is_none() {
            let (applied, state) =
                state_at_snapshot(&store).map_err(|cause| store.unusable(cause))?;
            replica.replace(applied, state);
        }
        Ok(Self { store, replica, entries_since_snapshot: 0 })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = self.replica.meta();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.replica.apply(entry);
            self.entries_since_snapshot += 1;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        let paid_for = self.entries_since_snapshot * THINGS_SAVED_PER_ENTRY;
        if !force && paid_for < self.replica.read(State::size) {
            return None;
        }
        Some(self.get_snapshot_builder().await)
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.entries_since_snapshot = 0;
        let state = self.replica.read(State::clone);
        SnapshotBuilder { store: self.store.clone(), meta: self.replica.meta(), state }
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Vec<u8>) -> io::Result<()> {
        let state = State::from_snapshot(&snapshot)?;
        save(&self.store, meta.clone(), snapshot).await?;
        self.replica.replace(meta.clone(), state);
        tracing::info!("caught up from the leader's snapshot");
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
