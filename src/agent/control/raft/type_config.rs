//! openraft's generic types, filled in for trueup. They live only in memory: `format` has the types
//! that are stored, and `messages` those that are sent.

use openraft::type_config::alias;

use super::batch::EncodedBatch;

// Raft keeps no addresses. They are in the roster, which can change without a quorum.
openraft::declare_raft_types!(pub TypeConfig: D = EncodedBatch, R = (), Node = openraft::EmptyNode);

pub type Entry = alias::EntryOf<TypeConfig>;
pub type LeaderId = alias::LeaderIdOf<TypeConfig>;
pub type LogId = alias::LogIdOf<TypeConfig>;
pub type Membership = openraft::Membership<u64, openraft::EmptyNode>;
pub type Snapshot = alias::SnapshotOf<TypeConfig, Vec<u8>>;
pub type SnapshotMeta = alias::SnapshotMetaOf<TypeConfig>;
pub type StoredMembership = alias::StoredMembershipOf<TypeConfig>;
pub type Vote = alias::VoteOf<TypeConfig>;
