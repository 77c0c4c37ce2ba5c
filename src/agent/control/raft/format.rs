//! The JSON in which log entries, votes and snapshot metadata are stored. `messages` sends the same
//! shapes to other servers.
//!
//! These types mirror openraft's, so that an upgrade of openraft cannot change what is on disk.

use std::collections::{BTreeMap, BTreeSet};

use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use super::batch::EncodedBatch;
use super::type_config as raft;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LeaderId {
    pub term: u64,
    pub node_id: u64,
}

impl From<raft::LeaderId> for LeaderId {
    fn from(raft::LeaderId { term, node_id }: raft::LeaderId) -> Self {
        Self { term, node_id }
    }
}

impl From<LeaderId> for raft::LeaderId {
    fn from(LeaderId { term, node_id }: LeaderId) -> Self {
        Self { term, node_id }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Vote {
    pub leader_id: LeaderId,
    /// A quorum has granted the vote, so the candidate is the leader.
    pub committed: bool,
}

impl From<raft::Vote> for Vote {
    fn from(raft::Vote { leader_id, committed }: raft::Vote) -> Self {
        Self { leader_id: leader_id.into(), committed }
    }
}

impl From<Vote> for raft::Vote {
    fn from(Vote { leader_id, committed }: Vote) -> Self {
        Self { leader_id: leader_id.into(), committed }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogId {
    pub leader_id: LeaderId,
    pub index: u64,
}

impl From<raft::LogId> for LogId {
    fn from(raft::LogId { leader_id, index }: raft::LogId) -> Self {
        Self { leader_id: leader_id.into(), index }
    }
}

impl From<LogId> for raft::LogId {
    fn from(LogId { leader_id, index }: LogId) -> Self {
        Self { leader_id: leader_id.into(), index }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Membership {
    /// One set of voters, or the old and the new set during a change.
    configs: Vec<BTreeSet<u64>>,
    /// The voters and the learners.
    nodes: BTreeMap<u64, EmptyNode>,
}

/// The braces make its JSON `{}` instead of `null`.
#[derive(Serialize, Deserialize)]
struct EmptyNode {}

impl From<&raft::Membership> for Membership {
    fn from(membership: &raft::Membership) -> Self {
        Self {
            configs: membership.get_joint_config().clone(),
            nodes: membership.nodes().map(|(&id, _)| (id, EmptyNode {})).collect(),
        }
    }
}

impl From<Membership> for raft::Membership {
    fn from(Membership { configs, nodes }: Membership) -> Self {
        Self::new_with_defaults(configs, nodes.into_keys())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub log_id: LogId,
    pub payload: Payload,
}

#[derive(Serialize, Deserialize)]
pub enum Payload {
    /// A new leader appends this in order to commit the entries of earlier terms.
    Blank,
    Normal(EncodedBatch),
    Membership(Membership),
}

impl From<raft::Entry> for Entry {
    fn from(raft::Entry { log_id, payload }: raft::Entry) -> Self {
        let payload = match payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(batch) => Payload::Normal(batch),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { log_id: log_id.into(), payload }
    }
}

impl From<Entry> for raft::Entry {
    fn from(Entry { log_id, payload }: Entry) -> Self {
        let payload = match payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Normal(batch) => EntryPayload::Normal(batch),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: log_id.into(), payload }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotMeta {
    last_log_id: Option<LogId>,
    last_membership: StoredMembership,
    /// Always empty and never used, but part of format 1.
    #[serde(default)]
    snapshot_id: String,
}

#[derive(Serialize, Deserialize)]
struct StoredMembership {
    /// The entry that set this membership.
    log_id: Option<LogId>,
    membership: Membership,
}

impl From<&raft::SnapshotMeta> for SnapshotMeta {
    fn from(raft::SnapshotMeta { last_log_id, last_membership }: &raft::SnapshotMeta) -> Self {
        Self {
            last_log_id: last_log_id.map(Into::into),
            last_membership: StoredMembership {
                log_id: last_membership.log_id().map(Into::into),
                membership: last_membership.membership().into(),
            },
            snapshot_id: String::new(),
        }
    }
}

impl From<SnapshotMeta> for raft::SnapshotMeta {
    fn from(meta: SnapshotMeta) -> Self {
        let StoredMembership { log_id, membership } = meta.last_membership;
        Self {
            last_log_id: meta.last_log_id.map(Into::into),
            last_membership: raft::StoredMembership::new(log_id.map(Into::into), membership.into()),
        }
    }
}

/// The literals are what existing data folders hold, so they must never change.
#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    /// Reads the JSON into openraft's type, and checks that writing it back gives the same text.
    fn round_trip<Stored, InMemory>(json: &str) -> InMemory
    where
        Stored: Serialize + DeserializeOwned + From<InMemory>,
        InMemory: Clone + From<Stored>,
    {
        let value = InMemory::from(serde_json::from_str::<Stored>(json).unwrap());
        assert_eq!(serde_json::to_string(&Stored::from(value.clone())).unwrap(), json);
        value
    }

    fn entry(payload: &str) -> raft::Entry {
        let log_id = r#"{"leader_id":{"term":3,"node_id":2},"index":7}"#;
        round_trip::<Entry, _>(&format!(r#"{{"log_id":{log_id},"payload":{payload}}}"#))
    }

    #[test]
    fn a_vote_keeps_its_json() {
        let json = r#"{"leader_id":{"term":3,"node_id":2},"committed":true}"#;
        assert_eq!(round_trip::<Vote, raft::Vote>(json), raft::Vote::new_committed(3, 2));
    }

    #[test]
    fn every_kind_of_entry_keeps_its_json() {
        let blank = entry(r#""Blank""#);
        assert_eq!(blank.log_id, raft::LogId::new(raft::LeaderId { term: 3, node_id: 2 }, 7));
        assert!(matches!(blank.payload, EntryPayload::Blank));

        let normal = entry(r#"{"Normal":{"at":5,"term":3,"commands":[],"tags":[9]}}"#);
        assert!(
            matches!(normal.payload, EntryPayload::Normal(batch) if batch.decode(7).unwrap().tags == [9])
        );
        entry(r#"{"Normal":{"at":5,"term":3,"commands":["OfALaterRelease"],"tags":[],"new":1}}"#);

        let joint =
            entry(r#"{"Membership":{"configs":[[1],[1,2]],"nodes":{"1":{},"2":{},"3":{}}}}"#);
        let EntryPayload::Membership(membership) = joint.payload else { panic!("{joint}") };
        assert_eq!(membership.get_joint_config(), &[[1].into(), [1, 2].into()]);
        assert!(membership.non_write_voter_ids().eq([3]));
    }

    #[test]
    fn snapshot_metadata_keeps_its_json() {
        let filled = concat!(
            r#"{"last_log_id":{"leader_id":{"term":3,"node_id":2},"index":7},"#,
            r#""last_membership":{"log_id":{"leader_id":{"term":0,"node_id":1},"index":0},"#,
            r#""membership":{"configs":[[1]],"nodes":{"1":{}}}},"snapshot_id":""}"#,
        );
        let empty = concat!(
            r#"{"last_log_id":null,"last_membership":{"log_id":null,"#,
            r#""membership":{"configs":[],"nodes":{}}},"snapshot_id":""}"#,
        );
        for (json, last_index) in [(filled, Some(7)), (empty, None)] {
            let stored: SnapshotMeta = serde_json::from_str(json).unwrap();
            let meta = raft::SnapshotMeta::from(stored);
            assert_eq!(meta.last_log_id.map(|id| id.index), last_index);
            assert_eq!(serde_json::to_string(&SnapshotMeta::from(&meta)).unwrap(), json);
        }
    }
}
