//! The files in the data folder that make a machine a member of a cluster: its membership and its
//! key.

use std::io;
use std::path::Path;

use super::control::state::PROTOCOL_LEVEL;
use super::error::AgentError;
use super::mesh::{Key, Membership, Mesh};
use crate::host::{DataDir, Durability, write_atomically};
use crate::model::{Nanos, Time};

const REJOIN_HINT: &str = "take this machine out with `trueup cluster remove` on another server, \
                           and --join with a new invitation";

impl DataDir {
    /// Returns `None` if this machine has never founded or joined a cluster.
    pub fn membership(&self) -> Result<Option<Membership>, AgentError> {
        Membership::load(self.membership_file()).map_err(AgentError::at(self.membership_file()))
    }

    /// Whether the machine has left its cluster, or has been removed from it.
    pub fn was_removed(&self) -> Result<bool, AgentError> {
        Ok(self.membership()?.is_some_and(|membership| membership.removed))
    }

    /// Tasks keep running without an agent, so any machine that is still in use may have some.
    pub fn may_have_tasks(&self) -> Result<bool, AgentError> {
        Ok(self.membership()?.map_or(self.state_file().exists(), |it| !it.removed))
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
        let key = self.member_key()?;
        if key.public() != membership.member.key {
            let file = self.member_key_file();
            let why = format!("{} is not this member's key; {REJOIN_HINT}", file.display());
            return Err(AgentError::Invalid(why));
        }
        Mesh::new(key, membership, lifetime, PROTOCOL_LEVEL)
            .map_err(AgentError::at(self.membership_file()))
    }

    /// Fails if this member must not start, because it was removed or has lost its Raft log.
    pub(super) fn check_membership(&self, membership: &Membership) -> Result<(), AgentError> {
        if membership.removed {
            return Err(AgentError::invalid(
                "this machine was removed from its cluster; `trueup agent --listen ADDR --join \
                 INVITE` joins one again, and another --data-dir runs it alone",
            ));
        }
        if self.has_lost_its_log(membership) {
            return Err(AgentError::invalid(format!(
                "this server's {} is gone; {REJOIN_HINT}",
                self.state_file().display()
            )));
        }
        Ok(())
    }

    /// A voter that has forgotten its votes and its log could undo acknowledged writes.
    pub(super) fn has_lost_its_log(&self, membership: &Membership) -> bool {
        membership.member.raft_id.is_some() && !self.state_file().exists()
    }
}

/// Renames a file that is about to be replaced, so that nothing is ever deleted. A missing file is
/// not an error.
pub fn set_aside(file: &Path) -> Result<(), AgentError> {
    let aside =
        file.with_added_extension(format!("old-{}", Time::now().to_timestamp().as_millisecond()));
    match std::fs::rename(file, aside) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(AgentError::at(file)(error)),
        _ => Ok(()),
    }
}
