//! Reading and making a store while no agent has it open.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, Membership};

use super::Types;
use super::database::{Key, Store, StoreError};
use super::replica::Meta;
use super::state_machine::{put_snapshot, state_at_snapshot};
use crate::agent::control::state::State;

/// The snapshot with every later entry applied, without a change to the file. Of several servers,
/// the last few of those entries may never have been committed.
pub fn read_stored_state(file: &Path) -> Result<State, StoreError> {
    let store = Store::open_copy(file)?;
    let replayed = || {
        let (meta, mut state) = state_at_snapshot(&store)?;
        let first = meta.last_log_id.next_index();
        for entry in store.entries::<EntryOf<Types>>(first..)? {
            if let EntryPayload::Normal(batch) = entry.payload {
                batch.apply_to(&mut state, entry.log_id.leader_id.term);
            }
        }
        Ok(state)
    };
    replayed().map_err(|cause| store.unusable(cause))
}

/// For a server that will get its log from a leader.
pub fn create_empty(file: &Path) -> Result<(), StoreError> {
    Store::open(file).map(drop)
}

/// A new group that has this state and one voter. `file` must not exist.
pub fn create_with_state(file: &Path, voter: u64, state: &State) -> Result<(), StoreError> {
    let store = Store::open(file)?;
    let id = LogIdOf::<Types>::new(LeaderIdOf::<Types> { term: 1, node_id: voter }, 1);
    let membership = Membership::new_with_defaults(vec![BTreeSet::from([voter])], []);
    let meta = Meta {
        last_log_id: Some(id),
        last_membership: StoredMembershipOf::<Types>::new(Some(id), membership),
    };
    let filled = store.write(|tables| {
        tables.put(Key::Vote, &VoteOf::<Types>::new_committed(1, voter))?;
        tables.put(Key::Purged, &id)?;
        put_snapshot(tables, &meta, &state.to_snapshot().map_err(io::Error::from)?)
    });
    filled.map_err(|cause| store.unusable(cause))
}
