//! Makes a stopped server the only one of its cluster, with its own state or a snapshot's.

use std::path::Path;

use super::control::raft;
use super::control::server::{Keyring, Snapshot, WriteError};
use super::control::state::{AccessCommand, Command, FOUNDER, State};
use super::error::AgentError;
use super::member_files::set_aside;
use super::node;
use crate::api::Member;
use crate::host::{DataDir, Durability, write_atomically};
use crate::model::Time;

/// What the recovered cluster holds.
pub struct RecoverySummary {
    pub jobs: usize,
    pub variables: usize,
    pub workers: usize,
    /// How many members are locked out, and must join again.
    pub dropped: usize,
}

/// Checks the snapshot before it writes, so that a damaged one never replaces an earlier file.
pub fn save_snapshot(file: &Path, bytes: &[u8]) -> Result<(), AgentError> {
    let saved = Snapshot::open(bytes).and_then(|_| {
        write_atomically(file, bytes, Durability::PowerCut).map_err(|it| it.to_string())
    });
    saved.map_err(|why| AgentError::Invalid(format!("cannot save {}: {why}", file.display())))
}

pub fn recover(data_dir: &DataDir, snapshot: Option<&Path>) -> Result<RecoverySummary, AgentError> {
    let from_snapshot = |file: &Path| {
        let opened = std::fs::read(file)
            .map_err(|error| error.to_string())
            .and_then(|it| Snapshot::open(&it));
        opened
            .map_err(|why| AgentError::Invalid(format!("cannot restore {}: {why}", file.display())))
    };
    let restored = snapshot.map(from_snapshot).transpose()?;
    let file = data_dir.state_file();
    if restored.is_none() && !file.exists() {
        return Err(AgentError::Invalid(format!(
            "{} holds no server's state",
            data_dir.path().display()
        )));
    }
    data_dir.prepare()?;
    let _lock = data_dir.lock()?;
    let mut state = restored.map_or_else(|| raft::read_stored_state(&file), Ok)?;
    check_variables_decrypt(data_dir, &state)?;

    let id = node::id(data_dir.path())?;
    let on_record = state.access().member(&id).map(|member| member.key.clone());
    let membership = data_dir.membership()?.filter(|it| {
        !it.removed && it.member.raft_id.is_some() && Some(&it.member.key) == on_record.as_ref()
    });
    // A founder without a key matches no member on record, so the state then keeps no worker.
    let keyless = Member { id: id.clone(), raft_id: Some(FOUNDER), ..Member::default() };
    let founder = membership.as_ref().map_or(keyless, |it| it.member.clone());
    let other_members = |state: &State| state.access().members().filter(|it| it.id != id).count();
    let members_before = other_members(&state);
    // Members accept only a roster that is newer than theirs, and this time becomes its version.
    let at = membership.iter().map(|it| Time(it.roster.version.0 + 1)).fold(Time::now(), Ord::max);
    let raft_id = founder.raft_id.unwrap_or(FOUNDER);
    state.apply(Command::Access(AccessCommand::Found(founder)), at).map_err(WriteError::from)?;

    let new_store = file.with_added_extension("new");
    let _ = std::fs::remove_file(&new_store);
    raft::create_with_state(&new_store, raft_id, &state)?;
    match membership {
        Some(mut membership) => {
            membership.roster = state.access().roster();
            data_dir.save_membership(&membership)?;
        }
        None => set_aside(&data_dir.membership_file())?,
    }
    set_aside(&file)?;
    std::fs::rename(&new_store, &file).map_err(AgentError::at(&file))?;
    std::fs::File::open(data_dir.path())
        .and_then(|it| it.sync_all())
        .map_err(AgentError::at(&file))?;
    Ok(RecoverySummary {
        jobs: state.jobs().count(),
        variables: state.variables().count(),
        workers: other_members(&state),
        dropped: members_before - other_members(&state),
    })
}

fn check_variables_decrypt(data_dir: &DataDir, state: &State) -> Result<(), AgentError> {
    let keyring = Keyring::in_folder(data_dir.path());
    state.variables().try_for_each(|variable| keyring.open(variable).map(drop)).map_err(|error| {
        AgentError::Invalid(format!(
            "the variables cannot be decrypted ({error}); copy {} from one of the cluster's \
             servers to {}",
            DataDir::KEYRING_FILE_NAME,
            data_dir.path().display()
        ))
    })
}

/// Says what `recover` would lose, so that the user must confirm it. An empty data folder has
/// nothing to lose.
pub fn recovery_risk(
    data_dir: &DataDir,
    snapshot: Option<&Path>,
) -> Result<Option<String>, AgentError> {
    let is_in_use = data_dir.state_file().exists() || data_dir.membership()?.is_some();
    let loss = match snapshot {
        Some(_) => "every change since the snapshot",
        None => "writes that only they had",
    };
    Ok(is_in_use.then(|| format!("this locks out every other server, and loses {loss}")))
}
