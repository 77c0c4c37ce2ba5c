//! The requests and replies for members and invitations. `Member` is a stored format too.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Nanos, NodeId, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub id: NodeId,
    /// `host:port`, as the other members reach it.
    pub address: String,
    /// The member's public key, in hex. A certificate is accepted for the member only if it holds
    /// this key.
    pub key: String,
    /// Only servers have a Raft id.
    pub raft_id: Option<u64>,
    /// The leader will remove this member from the Raft group, and then forget it.
    pub leaving: bool,
}

impl Member {
    pub fn host(&self) -> &str {
        split_address(&self.address).map_or("", |(host, _)| host)
    }
}

/// Splits `host:port` into the host, without IPv6 brackets, and the port. Returns `None` for
/// anything else.
pub fn split_address(address: &str) -> Option<(&str, u16)> {
    const MAX_NAME_BYTES: usize = 253;
    let (host, port) = address.rsplit_once(':')?;
    let is_name = (1..=MAX_NAME_BYTES).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let is_valid = is_name || address.parse::<std::net::SocketAddr>().is_ok();
    is_valid.then_some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// The list of the cluster's servers, which every member keeps a copy of.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Roster {
    pub version: Time,
    pub servers: Vec<Member>,
}

impl Roster {
    pub fn address_of(&self, id: &NodeId) -> Option<&str> {
        self.servers.iter().find(|server| server.id == *id).map(|server| &*server.address)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Certificate {
    pub pem: String,
    pub renew_at: Time,
}

#[derive(Serialize, Deserialize)]
pub struct JoinRequest {
    pub member: Member,
    /// The invitation's secret. A member that is renewing its certificate sends none.
    pub secret: Option<String>,
    /// A signature by the member's key.
    pub proof: String,
    /// The highest protocol level that the machine knows, if its release tells it.
    pub protocol_level: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct JoinReply {
    pub member: Member,
    pub certificate: Certificate,
    pub roster: Roster,
    /// The machine had a vote before this request, so a new store of its own is not a complete one.
    #[serde(default)]
    pub was_voter: bool,
}

/// The secrets that every server holds outside the replicated state.
#[derive(Serialize, Deserialize)]
pub struct ServerSecrets {
    pub authority_pem: String,
    pub variables_key: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct ListenRequest {
    pub listen: String,
    pub advertise: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InviteRequest {
    #[serde(default)]
    pub server: bool,
    #[serde(rename = "TTL")]
    pub ttl: Nanos,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ClusterStatus {
    /// Why the cluster cannot accept writes, if it cannot.
    #[serde(rename = "Trouble")]
    pub problem: Option<String>,
    pub term: u64,
    /// `None` from a server whose release knows no protocol levels.
    pub protocol_level: Option<u32>,
    pub members: Vec<MemberStatus>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct MemberStatus {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: String,
    /// Empty for an agent that does not listen.
    pub address: String,
    #[serde(rename = "Part")]
    pub kind: MemberKind,
    /// `None` while the cluster has no leader, since only the leader knows.
    pub alive: Option<bool>,
    pub leaving: bool,
    /// Why the member cannot do its part although its agent runs. It then does not count as alive.
    #[serde(rename = "Trouble")]
    pub problem: Option<String>,
    /// `None` until the member has registered.
    pub version: Option<String>,
    /// The highest protocol level that the member knows, once it has registered.
    pub protocol_level: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberKind {
    Leader,
    Voter,
    /// A server that is catching up, and has no vote yet.
    Learner,
    Worker,
}

impl fmt::Display for MemberKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Leader => "leader",
            Self::Voter => "voter",
            Self::Learner => "learner",
            Self::Worker => "worker",
        })
    }
}
