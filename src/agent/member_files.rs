//! The files in the data folder that make a machine a member of a cluster: its membership and its
//! key.

use std::io;
use std::path::{Path, PathBuf};

use super::control::state::PROTOCOL_LEVEL;
use super::error::AgentError;
use super::mesh::{Key, Membership, Mesh};
use super::start_rules::Refusal;
use crate::host::{DataDir, Durability, write_atomically};
use crate::model::{Nanos, Time};

impl DataDir {
    /// Returns `None` if this machine has never founded or joined a cluster.
    pub fn membership(&self) -> Result<Option<Membership>, AgentError> {
        Membership::load(self.membership_file()).map_err(AgentError::at(self.membership_file()))
    }

    /// Whether the machine has left its cluster, or has been removed from it.
    pub fn was_removed(&self) -> Result<bool, AgentError> {
        Ok(self.membership()?.is_some_and(|membership| membership.removed))
    }

    pub(super) fn save_membership(&self, membership: &Membership) -> Result<(), AgentError> {
        membership.save().map_err(AgentError::at(self.membership_file()))
    }

    /// Reads this member's key, or generates and saves one if there is none.
    pub(super) fn member_key(&self) -> Result<Key, AgentError> {
        let file = self.member_key_file();
        let key = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Key::generate().and_then(|key| {
                    write_atomically(&file, key.to_pem().as_bytes(), Durability::PowerCut)
                        .map(|()| key)
                })
            }
            pem => pem.and_then(|pem| Key::from_pem(&pem)),
        };
        key.map_err(AgentError::at(file))
    }

    pub(super) fn open_mesh(
        &self,
        membership: Membership,
        lifetime: Nanos,
    ) -> Result<Mesh, AgentError> {
        Mesh::new(self.member_key()?, membership, lifetime, PROTOCOL_LEVEL).map_err(|cause| {
            let refusal = Refusal::Membership(format!("cannot be used ({cause})"));
            AgentError::Invalid(refusal.explain(self))
        })
    }
}

/// Renames a file that is about to be replaced, so that nothing is ever deleted. A missing file is
/// not an error.
pub fn set_aside(file: &Path) -> Result<(), AgentError> {
    unless_missing(file, std::fs::rename(file, aside(file)))
}

/// Like [`set_aside`], but the file also stays in its place, so that it can be replaced in one step.
pub fn keep_copy(file: &Path) -> Result<(), AgentError> {
    unless_missing(file, std::fs::hard_link(file, aside(file)))
}

fn aside(file: &Path) -> PathBuf {
    file.with_added_extension(format!("old-{}", Time::now().to_timestamp().as_millisecond()))
}

fn unless_missing(file: &Path, result: io::Result<()>) -> Result<(), AgentError> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(AgentError::at(file)(error)),
        _ => Ok(()),
    }
}
