//! Reads or creates a store while no agent has it open.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use openraft::LogIdOptionExt;

use super::commit_mark::{CommitMark, Condition, MarkFile};
use super::database::{Key, Store, StoreError};
use super::format::{self, Payload};
use super::log_store::catch_up_target;
use super::lost_log::survey;
use super::state_machine::{put_snapshot, state_at_snapshot};
use super::type_config::{LeaderId, LogId, Membership, SnapshotMeta, StoredMembership, Vote};
use crate::agent::control::state::State;
use crate::agent::mesh::MeshSlot;

/// What a store holds. Reading it does not change the file.
pub struct StoredLog {
    pub condition: Condition,
    /// The snapshot with every later entry applied. In a group of several servers, the last few of
    /// those entries may never have been committed.
    pub state: State,
    /// The server has lost its log, and has not copied all of the leader's yet.
    pub is_catching_up: bool,
    last_log_id: Option<LogId>,
}

impl StoredLog {
    pub fn read(file: &Path) -> Result<Self, StoreError> {
        let (store, condition) = Store::open_copy(file)?;
        let replayed = || {
            let (meta, mut state) = state_at_snapshot(&store)?;
            let mut last_log_id = meta.last_log_id;
            let entries = store.entries::<format::Entry>(last_log_id.next_index()..)?;
            for format::Entry { log_id, payload } in entries {
                if let Payload::Normal(batch) = payload {
                    batch.decode(log_id.index)?.apply_to(
                        &mut state,
                        log_id.leader_id.term,
                        &mut Default::default(),
                    );
                }
                last_log_id = Some(log_id.into());
            }
            let is_catching_up = catch_up_target(&store)?.is_some();
            Ok(Self { condition, state, is_catching_up, last_log_id })
        };
        replayed().map_err(|cause| store.unusable(cause))
    }

    /// Returns the Raft id of a running server whose log is longer than this one.
    pub async fn longer_elsewhere(&self, mesh: &MeshSlot) -> Option<u64> {
        let (_, answers) = survey(mesh).await;
        let (&id, longest) = answers.iter().max_by_key(|(_, it)| it.last_log_id)?;
        (longest.last_log_id > self.last_log_id).then_some(id)
    }
}

/// Whether the other servers that run are a majority, so that the cluster goes on without this one.
pub async fn has_quorum_elsewhere(mesh: &MeshSlot) -> bool {
    let (others, answers) = survey(mesh).await;
    2 * answers.len() > others + 1
}

/// Records that this server has had a log, although its store is [`Condition::Absent`].
pub fn mark_as_lost(file: &Path) -> Result<(), StoreError> {
    let marked = MarkFile::open(file).and_then(|marks| {
        marks.write(CommitMark::of_unknown_store())?;
        marks.0.sync_all()
    });
    marked.map_err(|cause| StoreError::Unusable { file: file.into(), cause })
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
        tables.put(Key::Format, &state.protocol_level())?;
        tables.put(Key::Vote, &format::Vote::from(Vote::new_committed(1, voter)))?;
        tables.put(Key::Purged, &format::LogId::from(id))?;
        put_snapshot(tables, &meta, &state.to_snapshot().map_err(io::Error::from)?)
    });
    filled.map_err(|cause| store.unusable(cause))
}
