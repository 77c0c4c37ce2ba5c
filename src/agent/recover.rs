//! Making a stopped server the only one of its cluster, with its own state or a snapshot's.

use std::path::Path;

use super::AgentError;
use super::place::set_aside;
use crate::agent::control::raft;
use crate::agent::control::server::{Keyring, Snapshot, WriteError};
use crate::agent::control::state::{AccessCommand, Command, FOUNDER, State};
use crate::agent::node;
use crate::api::Member;
use crate::host::DataDir;
use crate::model::Time;

pub struct Recovered {
    pub jobs: usize,
    pub variables: usize,
    pub workers: usize,
    /// Members that are locked out, and must join again.
    pub dropped: usize,
}

/// Only a whole snapshot takes the place of an earlier one.
pub fn save_snapshot(file: &Path, bytes: &[u8]) -> Result<(), AgentError> {
    let saved = Snapshot::open(bytes)
        .and_then(|_| crate::agent::mesh::write_private(file, bytes).map_err(|it| it.to_string()));
    saved.map_err(|why| AgentError::Invalid(format!("cannot save {}: {why}", file.display())))
}

pub fn recover(data_dir: &DataDir, snapshot: Option<&Path>) -> Result<Recovered, AgentError> {
    let invalid = |why: String| AgentError::Invalid(why);
    let from_snapshot = |file: &Path| {
        let opened = std::fs::read(file)
            .map_err(|error| error.to_string())
            .and_then(|it| Snapshot::open(&it));
        opened.map_err(|why| invalid(format!("cannot restore {}: {why}", file.display())))
    };
    let restored = snapshot.map(from_snapshot).transpose()?;
    let file = data_dir.state_file();
    if restored.is_none() && !file.exists() {
        return Err(invalid(format!("{} holds no server's state", data_dir.path().display())));
    }
    data_dir.prepare()?;
    let _lock = data_dir.lock()?;
    let mut state = restored.map_or_else(|| raft::read_stored_state(&file), Ok)?;
    check_key(data_dir, &state)?;

    let id = node::id(data_dir.path())?;
    let on_record = state.access().member(&id).map(|member| member.key.clone());
    let membership = data_dir.membership()?.filter(|it| {
        !it.removed && it.member.raft_id.is_some() && Some(&it.member.key) == on_record.as_ref()
    });
    // Without a key, it matches no member on record, and so no worker is kept.
    let stranger = Member { id: id.clone(), raft_id: Some(FOUNDER), ..Member::default() };
    let founder = membership.as_ref().map_or(stranger, |it| it.member.clone());
    let others = |state: &State| state.access().members().filter(|it| it.id != id).count();
    let before = others(&state);
    // Members take only a roster that is newer than theirs.
    let at = membership.iter().map(|it| Time(it.roster.version.0 + 1)).fold(Time::now(), Ord::max);
    let raft_id = founder.raft_id.unwrap_or(FOUNDER);
    state.apply(Command::Access(AccessCommand::Found(founder)), at).map_err(WriteError::from)?;

    let draft = file.with_added_extension("new");
    let _ = std::fs::remove_file(&draft);
    raft::create_with_state(&draft, raft_id, &state)?;
    match membership {
        Some(mut membership) => {
            membership.roster = state.access().roster();
            data_dir.save(&membership)?;
        }
        None => set_aside(&data_dir.membership_file())?,
    }
    set_aside(&file)?;
    std::fs::rename(&draft, &file).map_err(AgentError::at(&file))?;
    std::fs::File::open(data_dir.path())
        .and_then(|it| it.sync_all())
        .map_err(AgentError::at(&file))?;
    Ok(Recovered {
        jobs: state.jobs().count(),
        variables: state.variables().count(),
        workers: others(&state),
        dropped: before - others(&state),
    })
}

fn check_key(data_dir: &DataDir, state: &State) -> Result<(), AgentError> {
    let keyring = Keyring::in_folder(data_dir.path());
    state.variables().try_for_each(|variable| keyring.open(variable).map(drop)).map_err(|error| {
        AgentError::Invalid(format!(
            "the variables cannot be decrypted ({error}); copy {} from one of the cluster's servers to {}",
            Keyring::FILE_NAME,
            data_dir.path().display()
        ))
    })
}
