//! Reads the files of a data folder for `start_rules`, and changes none of them.

use std::io;

use super::control::raft::{StoreError, StoredLog};
use super::control::server::Keyring;
use super::control::state::{FOUNDER, State};
use super::error::AgentError;
use super::mesh::{Key, Membership};
use super::node;
use super::start_rules::{Findings, Found, Start};
use crate::host::{DataDir, FormatError};

fn found<T>(read: io::Result<T>) -> Found<T> {
    match read {
        Ok(value) => Found::Read(value),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Found::Missing,
        Err(error) => Found::Unreadable(error.to_string()),
    }
}

impl DataDir {
    /// Fails only if a file is in a newer format, because that needs no recovery.
    pub(super) fn inspect(&self) -> Result<Findings, AgentError> {
        let membership = match Membership::load(self.membership_file()) {
            Ok(None) => Found::Missing,
            Ok(Some(membership)) => Found::Read(membership),
            Err(error) => match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(FormatError::Newer { .. }) => {
                    return Err(AgentError::at(self.membership_file())(error));
                }
                // The parser's message could quote the authority's key.
                Some(FormatError::Damaged(_)) => Found::Unreadable("it is damaged".to_owned()),
                None => found(Err(error)),
            },
        };
        let log = StoredLog::read(&self.state_file());
        let store_is_behind = log.as_ref().is_ok_and(|log| self.is_behind(log, &membership));
        let store = match log {
            Ok(log) => Ok((log.condition, log.state)),
            Err(StoreError::Unusable { cause, .. }) => Err(cause.to_string()),
            Err(error) => return Err(error.into()),
        };
        let member_key = std::fs::read_to_string(self.member_key_file());
        let (node_id, has_allocations) = node::inspect(self.path());
        Ok(Findings {
            member_key: found(member_key.and_then(|pem| Ok(Key::from_pem(&pem)?.public()))),
            cluster_key: self.inspect_cluster_key(store.as_ref().ok().map(|(_, state)| state)),
            has_been_server: self.path().join(Keyring::PUBLIC_FILE_NAME).exists(),
            has_been_member: self.assignment_file().exists(),
            membership,
            node_id,
            store,
            has_allocations,
            store_is_behind,
        })
    }

    /// A server that was alone has had every write, so nothing else on its machine can be newer.
    /// This finds an old store that was put back together with its mark.
    fn is_behind(&self, log: &StoredLog, membership: &Found<Membership>) -> bool {
        #[cfg(test)]
        if super::simulation::Fault::EmptyStateFileIsEmptyCluster.is_planted() {
            return false;
        }
        let stored = log.state.access().roster();
        match membership {
            _ if log.is_catching_up => false,
            Found::Read(Membership { member, .. }) if member.raft_id.is_none() => false,
            Found::Read(Membership { member, roster, .. })
                if roster.servers.iter().any(|it| it.id != member.id) =>
            {
                let was_alone = match &stored.servers[..] {
                    [] => member.raft_id == Some(FOUNDER),
                    [only] => only.id == member.id,
                    _ => false,
                };
                was_alone && roster.version > stored.version
            }
            _ => node::newest_placement(self.path()) > log.state.index(),
        }
    }

    fn inspect_cluster_key(&self, state: Option<&State>) -> Found<()> {
        let keyring = Keyring::in_folder(self.path());
        let variables = || state.into_iter().flat_map(State::variables);
        match found(keyring.load()) {
            Found::Read(()) if variables().any(|it| keyring.open(it).is_ok()) => Found::Read(()),
            Found::Read(()) if variables().next().is_some() => {
                Found::Unreadable("the variables were stored with another key".to_owned())
            }
            Found::Read(()) if keyring.has_public_half_of_another() => Found::Unreadable(format!(
                "{} beside it belongs to another key",
                Keyring::PUBLIC_FILE_NAME
            )),
            Found::Unreadable(_) if keyring.export().is_ok() => {
                Found::Unreadable("it is damaged, or was written by a newer trueup".to_owned())
            }
            other => other,
        }
    }

    /// Fails, with the way to recover, unless an agent may start on this folder.
    pub(super) fn check(&self) -> Result<(Start, Findings), AgentError> {
        let findings = self.inspect()?;
        let start =
            findings.decide().map_err(|refusal| AgentError::Invalid(refusal.explain(self)))?;
        Ok((start, findings))
    }

    /// Tasks keep running without an agent, so any machine that is still in use may have some.
    pub fn may_have_tasks(&self) -> Result<bool, AgentError> {
        if self.agent_pid()?.is_some() {
            return Ok(true);
        }
        let findings = self.inspect()?;
        Ok(findings.is_in_use() && !matches!(findings.membership, Found::Read(it) if it.removed))
    }
}
