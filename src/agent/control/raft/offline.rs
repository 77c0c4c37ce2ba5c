//! Reads or creates a store while no agent has it open.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use openraft::LogIdOptionExt;

use super::database::{Key, Store, StoreError};
use super::format::{self, Payload};
use super::state_machine::{put_snapshot, state_at_snapshot};
use super::type_config::{LeaderId, LogId, Membership, SnapshotMeta, StoredMembership, Vote};
use crate::agent::control::state::State;

/// Returns the snapshot with every later entry applied, and does not change the file. In a group of
/// several servers, the last few of those entries may never have been committed.
pub fn read_stored_state(file: &Path) -> Result<State, StoreError> {
    let store = Store::open_copy(file)?;
    let replayed = || {
        let (meta, mut state) = state_at_snapshot(&store)?;
        let first = meta.last_log_id.next_index();
        for entry in store.entries::<format::Entry>(first..)? {
            if let Payload::Normal(batch) = entry.payload {
                batch.apply_to(&mut state, entry.log_id.leader_id.term);
            }
        }
        Ok(state)
    };
    replayed().map_err(|cause| store.unusable(cause))
}

/// Creates the store of a server that will get its log from a leader.
pub fn create_empty(file: &Path) -> Result<(), StoreError> {
    Store::open(file).map(drop)
}

/// Creates the store of a new group with this state and one voter. `file` must not exist.
pub fn create_with_state(file: &Path, voter: u64, state: &State) -> Result<(), StoreError> {
    let store = Store::open(file)?;
    let id = LogId::new(LeaderId { term: 1, node_id: voter }, 1);
    let membership = Membership::new_with_defaults(vec![BTreeSet::from([voter])], []);
    let meta = SnapshotMeta {
        last_log_id: Some(id),
        last_membership: StoredMembership::new(Some(id), membership),
    };
    let filled = store.write(|tables| {
        tables.put(Key::Vote, &format::Vote::from(Vote::new_committed(1, voter)))?;
        tables.put(Key::Purged, &format::LogId::from(id))?;
        put_snapshot(tables, &meta, &state.to_snapshot().map_err(io::Error::from)?)
    });
    filled.map_err(|cause| store.unusable(cause))
}
