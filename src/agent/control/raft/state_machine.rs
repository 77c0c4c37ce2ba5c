//! Applies the log to the replica, and builds, stores and installs snapshots of it.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};

use super::database::{Key, Store, StoreError, Tables};
use super::format;
use super::replica::Replica;
use super::type_config::{LogId, Snapshot, SnapshotMeta, StoredMembership, TypeConfig};
use crate::agent::control::state::{PROTOCOL_LEVEL, State};
#[cfg(test)]
use crate::agent::simulation::seams;

/// This bounds both the log on disk and the replay at start-up.
const BYTES_BETWEEN_SNAPSHOTS: usize = 1 << 20;
/// The cost of a snapshot grows with the state, so a large state waits for more log: this much for
/// each object in it.
const LOG_BYTES_PER_OBJECT: usize = 1 << 10;

pub struct StateMachine {
    store: Store,
    replica: Replica,
}

fn stored_snapshot(store: &Store) -> io::Result<Option<Snapshot>> {
    let Some((meta, snapshot)) = store.snapshot()? else { return Ok(None) };
    let meta: format::SnapshotMeta = serde_json::from_slice(&meta)?;
    Ok(Some(Snapshot { meta: meta.into(), snapshot }))
}

pub fn state_at_snapshot(store: &Store) -> io::Result<(SnapshotMeta, State)> {
    match stored_snapshot(store)? {
        Some(stored) => Ok((stored.meta, State::from_snapshot(&stored.snapshot)?)),
        None => Ok(Default::default()),
    }
}

pub fn put_snapshot(tables: &mut Tables, meta: &SnapshotMeta, state: &[u8]) -> io::Result<()> {
    // A snapshot that was being built while a newer one arrived must not replace that one.
    let stored = tables.get::<format::SnapshotMeta>(Key::SnapshotMeta)?.map(SnapshotMeta::from);
    if stored.is_some_and(|stored| stored.last_log_id > meta.last_log_id) {
        return Ok(());
    }
    tables.put(Key::SnapshotMeta, &format::SnapshotMeta::from(meta))?;
    tables.put_snapshot_state(state)
}

fn recount_bytes_after(store: &Store, snapshot: &SnapshotMeta) -> io::Result<()> {
    store.recount_bytes_from(snapshot.last_log_id.next_index())
}

async fn save_snapshot(store: &Store, meta: &SnapshotMeta, state: Arc<Vec<u8>>) -> io::Result<()> {
    let stored = meta.clone();
    store.commit(move |tables| put_snapshot(tables, &stored, &state)).await?;
    recount_bytes_after(store, meta)
}

impl StateMachine {
    /// Loads the stored snapshot into an empty replica. After a store is reopened, the replica
    /// already holds a state that is at least as new, and keeps it.
    pub fn restore(store: Store, replica: Replica) -> Result<Self, StoreError> {
        if replica.applied().last_log_id.is_none() {
            let (applied, state) =
                state_at_snapshot(&store).map_err(|cause| store.unusable(cause))?;
            replica.replace(applied, state);
        }
        let recount = || {
            let meta = store.get::<format::SnapshotMeta>(Key::SnapshotMeta)?;
            recount_bytes_after(&store, &meta.map(Into::into).unwrap_or_default())
        };
        recount().map_err(|cause| store.unusable(cause))?;
        Ok(Self { store, replica })
    }
}

impl RaftStateMachine<TypeConfig> for StateMachine {
    type SnapshotData = Vec<u8>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.replica.applied();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<TypeConfig>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.replica.apply(entry)?;
            self.store.raise_format(self.replica.read(State::protocol_level)).await?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        let cost = self.replica.read(State::size) * LOG_BYTES_PER_OBJECT;
        #[cfg(test)]
        let force = force || seams::compacts_early();
        if !force && self.store.bytes_since_snapshot() < cost.max(BYTES_BETWEEN_SNAPSHOTS) {
            return None;
        }
        Some(self.get_snapshot_builder().await)
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let state = self.replica.read(State::clone);
        SnapshotBuilder { store: self.store.clone(), meta: self.replica.applied(), state }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: Vec<u8>) -> io::Result<()> {
        let parse =
            move || State::from_snapshot(&snapshot).map(|state| (state, Arc::new(snapshot)));
        let (state, snapshot) = tokio::task::spawn_blocking(parse).await??;
        if state.protocol_level() > PROTOCOL_LEVEL {
            return Err(io::Error::other("the leader's snapshot needs a newer trueup"));
        }
        self.store.raise_format(state.protocol_level()).await?;
        save_snapshot(&self.store, meta, snapshot).await?;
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
    meta: SnapshotMeta,
    state: State,
}

impl RaftSnapshotBuilder<TypeConfig> for SnapshotBuilder {
    type SnapshotData = Vec<u8>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let state = std::mem::take(&mut self.state);
        let snapshot = tokio::task::spawn_blocking(move || state.to_snapshot()).await??;
        let snapshot = Arc::new(snapshot);
        save_snapshot(&self.store, &self.meta, snapshot.clone()).await?;
        Ok(Snapshot { meta: self.meta.clone(), snapshot: Arc::unwrap_or_clone(snapshot) })
    }
}
