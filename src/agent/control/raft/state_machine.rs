//! Applies the log to the replica, and keeps its snapshot.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, StoredMembershipOf};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};

use super::database::{Key, Store, StoreError, Tables};
use super::replica::Meta;
use super::{Replica, Types};
use crate::agent::control::state::State;

pub type Snapshot = SnapshotOf<Types, Vec<u8>>;

/// Bounds both the log on disk and the replay at start-up.
const BYTES_BETWEEN_SNAPSHOTS: usize = 1 << 20;
/// A snapshot costs as much as the state is large, so a large state gets fewer.
const BYTES_LOGGED_PER_THING_SAVED: usize = 1 << 10;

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

fn count_unsaved_after(store: &Store, snapshot: &Meta) -> io::Result<()> {
    store.count_unsaved_from(snapshot.last_log_id.next_index())
}

async fn save(store: &Store, meta: &Meta, state: Vec<u8>) -> io::Result<()> {
    let stored = meta.clone();
    store.commit(move |tables| put_snapshot(tables, &stored, &state)).await?;
    count_unsaved_after(store, meta)
}

impl StateMachine {
    pub fn restore(store: Store, replica: Replica) -> Result<Self, StoreError> {
        if replica.meta().last_log_id.is_none() {
            let (applied, state) =
                state_at_snapshot(&store).map_err(|cause| store.unusable(cause))?;
            replica.replace(applied, state);
        }
        let count =
            || count_unsaved_after(&store, &store.get(Key::SnapshotMeta)?.unwrap_or_default());
        count().map_err(|cause| store.unusable(cause))?;
        Ok(Self { store, replica })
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
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        let cost = self.replica.read(State::size) * BYTES_LOGGED_PER_THING_SAVED;
        if !force && self.store.unsaved_bytes() < cost.max(BYTES_BETWEEN_SNAPSHOTS) {
            return None;
        }
        Some(self.get_snapshot_builder().await)
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let state = self.replica.read(State::clone);
        SnapshotBuilder { store: self.store.clone(), meta: self.replica.meta(), state }
    }

    async fn install_snapshot(&mut self, meta: &Meta, snapshot: Vec<u8>) -> io::Result<()> {
        let state = State::from_snapshot(&snapshot)?;
        save(&self.store, meta, snapshot).await?;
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
        save(&self.store, &self.meta, snapshot.clone()).await?;
        Ok(Snapshot { meta: self.meta.clone(), snapshot })
    }
}
