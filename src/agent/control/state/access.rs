//! Who may use the cluster: its member machines, their invitations, and the API's tokens. Only
//! public keys and digests are stored here, never a secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Rejection;
use crate::api::{Member, Roster, Token};
use crate::model::{NodeId, Time};

/// The Raft id of the server that bootstraps a cluster.
pub const FOUNDER: u64 = 1;
const REMOVED_KEYS_KEPT: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// This is empty until the first agent listens on the network.
    members: BTreeMap<NodeId, Member>,
    /// Invitations and tokens are keyed by the digests of their secrets.
    invitations: BTreeMap<String, Invitation>,
    tokens: BTreeMap<String, Token>,
    /// An id is never used twice, because Raft assumes that one id always means the same disk.
    last_raft_id: u64,
    /// This rises with every change to a member. It is a time, so that it also rises when an older
    /// snapshot has been restored.
    version: Time,
    /// The keys of the latest members to be removed, oldest first. No command reads them, so a
    /// server of an earlier release may lack some.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    removed_keys: Vec<String>,
    /// The `version` at which an operator last restored or recovered the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) restored_at: Option<Time>,
    /// Every call from a member needs these two, so they must not take a scan of all members.
    #[serde(skip)]
    ids_by_key: BTreeMap<String, NodeId>,
    #[serde(skip)]
    server_ids: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Invitation {
    server: bool,
    expires: Time,
    /// The key of the machine that used the invitation. That machine may use it again, in case the
    /// reply was lost.
    used_by: Option<String>,
}

/// A change to the members, invitations or tokens. It is stored in the Raft log, so variants and
/// fields may be added but never renamed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessCommand {
    /// Makes this server the only one. The workers are kept if the server was already a member.
    Found(Member),
    Invite {
        digest: String,
        server: bool,
        expires: Time,
    },
    /// Adds a member. The invitation decides whether it is a server or a worker.
    Admit {
        digest: String,
        member: Member,
    },
    /// Records a member's new address.
    Move {
        member: NodeId,
        address: String,
    },
    /// Marks a member as leaving, so that the leader takes it out of the Raft group.
    Dismiss(NodeId),
    /// Deletes a member once it has left the Raft group.
    Forget(NodeId),
    IssueToken {
        digest: String,
        token: Token,
    },
    RevokeToken {
        id: String,
    },
}

impl Access {
    pub fn member(&self, id: &NodeId) -> Option<&Member> {
        self.members.get(id)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn member_with_key(&self, key: &str) -> Option<&Member> {
        self.member(self.ids_by_key.get(key)?)
    }

    fn servers(&self) -> impl Iterator<Item = &Member> {
        self.server_ids.iter().filter_map(|id| self.member(id))
    }

    pub(super) fn rebuild_indexes(&mut self) {
        std::mem::take(&mut self.members).into_values().for_each(|member| self.link(member));
    }

    fn link(&mut self, member: Member) {
        self.ids_by_key.insert(member.key.clone(), member.id.clone());
        self.server_ids.extend(member.raft_id.map(|_| member.id.clone()));
        self.members.insert(member.id.clone(), member);
    }

    fn unlink(&mut self, id: &NodeId) -> Option<Member> {
        self.server_ids.remove(id);
        self.members.remove(id).inspect(|member| _ = self.ids_by_key.remove(&member.key))
    }

    /// Only this proves a removal. A key that is merely unknown may belong to a member that joined
    /// after this copy of the state was made.
    pub fn was_removed(&self, key: &str) -> bool {
        self.removed_keys.iter().any(|removed| removed == key)
    }

    pub fn version(&self) -> Time {
        self.version
    }

    pub fn roster(&self) -> Roster {
        Roster { version: self.version, servers: self.servers().cloned().collect() }
    }

    pub fn token(&self, digest: &str) -> Option<&Token> {
        self.tokens.get(digest)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values()
    }

    /// Checks that the invitation admits this machine, and returns whether it is for a server.
    pub fn check_invitation(
        &self,
        digest: &str,
        member: &Member,
        at: Time,
    ) -> Result<bool, Rejection> {
        let invitation = self.invitations.get(digest).filter(|it| it.expires > at);
        let invitation = invitation
            .ok_or_else(|| Rejection::invalid("the invitation is unknown, or has expired"))?;
        let known = self.member(&member.id);
        if invitation.used_by.as_ref().is_some_and(|key| *key != member.key || known.is_none()) {
            return Err(Rejection::invalid("the invitation has been used"));
        }
        if known.is_some_and(|known| known.key != member.key || known.leaving) {
            return Err(Rejection::invalid(
                "a member has this machine's node id; remove that member first",
            ));
        }
        if self.member_with_key(&member.key).is_some_and(|other| other.id != member.id) {
            return Err(Rejection::invalid("another member has this machine's key"));
        }
        Ok(invitation.server)
    }

    pub fn apply(&mut self, command: AccessCommand, at: Time) -> Result<(), Rejection> {
        match command {
            AccessCommand::Found(founder) => {
                let was_member = self.member(&founder.id).is_some_and(|it| it.key == founder.key);
                let founder = Member { leaving: false, ..founder };
                let dropped = self.members().filter(|it| !was_member || it.raft_id.is_some());
                for id in dropped.map(|member| member.id.clone()).collect::<Vec<_>>() {
                    self.remove(&id);
                }
                self.invitations.clear();
                self.last_raft_id = self.last_raft_id.max(founder.raft_id.unwrap_or(FOUNDER));
                self.put(founder, at);
            }
            AccessCommand::Invite { digest, server, expires } => {
                self.invitations.retain(|_, invitation| invitation.expires > at);
                self.invitations.insert(digest, Invitation { server, expires, used_by: None });
            }
            AccessCommand::Admit { digest, mut member } => {
                let server = self.check_invitation(&digest, &member, at)?;
                member.raft_id = self.member(&member.id).and_then(|known| known.raft_id);
                if server && member.raft_id.is_none() {
                    self.last_raft_id += 1;
                    member.raft_id = Some(self.last_raft_id);
                }
                let key = Some(member.key.clone());
                self.invitations.entry(digest).and_modify(|invitation| invitation.used_by = key);
                self.put(member, at);
            }
            AccessCommand::Move { member, address } => {
                self.put(Member { address, ..self.require_member(&member)? }, at);
            }
            AccessCommand::Dismiss(id) => {
                let member = self.require_member(&id)?;
                if !self.servers().any(|server| server.id != id && !server.leaving) {
                    return Err(Rejection::invalid("it is the cluster's only server"));
                }
                self.put(Member { leaving: true, ..member }, at);
            }
            AccessCommand::Forget(id) => {
                self.remove(&id);
                self.bump_version(at);
            }
            AccessCommand::IssueToken { digest, token } => {
                self.tokens.retain(|_, token| !token.has_expired(at));
                self.tokens.insert(digest, token);
            }
            AccessCommand::RevokeToken { id } => {
                if !self.tokens().any(|token| token.id == id) {
                    return Err(Rejection::not_found("token"));
                }
                self.tokens.retain(|_, token| token.id != id);
            }
        }
        Ok(())
    }

    fn require_member(&self, id: &NodeId) -> Result<Member, Rejection> {
        self.member(id).cloned().ok_or_else(|| Rejection::not_found("member"))
    }

    fn remove(&mut self, id: &NodeId) {
        let removed = self.unlink(id);
        self.removed_keys.extend(removed.map(|member| member.key));
        if self.removed_keys.len() > REMOVED_KEYS_KEPT {
            self.removed_keys.remove(0);
        }
    }

    fn put(&mut self, member: Member, at: Time) {
        self.removed_keys.retain(|key| *key != member.key);
        self.unlink(&member.id);
        self.link(member);
        self.bump_version(at);
    }

    fn bump_version(&mut self, at: Time) {
        self.version = at.max(Time(self.version.0 + 1));
    }
}
