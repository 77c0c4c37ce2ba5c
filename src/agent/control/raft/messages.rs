//! The JSON of Raft's requests and replies.
//!
//! Servers of two releases share a cluster during a rolling upgrade, so these shapes must not
//! change with openraft's. A new optional field is safe, because a reader ignores unknown fields.

use openraft::raft as rpc;
use serde::{Deserialize, Serialize};

use super::format::{Entry, LogId, SnapshotMeta, Vote};
use super::type_config::{self as raft, TypeConfig};

#[derive(Serialize, Deserialize)]
pub struct AppendRequest {
    vote: Vote,
    prev_log_id: Option<LogId>,
    entries: Vec<Entry>,
    leader_commit: Option<LogId>,
}

impl From<rpc::AppendEntriesRequest<TypeConfig>> for AppendRequest {
    fn from(request: rpc::AppendEntriesRequest<TypeConfig>) -> Self {
        let rpc::AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
        Self {
            vote: vote.into(),
            prev_log_id: prev_log_id.map(Into::into),
            entries: entries.into_iter().map(Into::into).collect(),
            leader_commit: leader_commit.map(Into::into),
        }
    }
}

impl From<AppendRequest> for rpc::AppendEntriesRequest<TypeConfig> {
    fn from(AppendRequest { vote, prev_log_id, entries, leader_commit }: AppendRequest) -> Self {
        Self {
            vote: vote.into(),
            prev_log_id: prev_log_id.map(Into::into),
            entries: entries.into_iter().map(Into::into).collect(),
            leader_commit: leader_commit.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum AppendReply {
    /// The follower has every entry of the request.
    Success,
    /// The follower's log lacks the request's `prev_log_id`. A bare string has no room for
    /// openraft's conflict hint, so the leader finds the last common entry by binary search.
    Conflict,
    HigherVote(Vote),
}

impl From<rpc::AppendResult<TypeConfig>> for AppendReply {
    fn from(result: rpc::AppendResult<TypeConfig>) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(rpc::AppendError::Conflict { log_id: _, hint: _ }) => Self::Conflict,
            Err(rpc::AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl AppendReply {
    /// The reply names no log ids, so they come from the request. Returns `None` for a conflict
    /// with the start of the log, which no correct follower reports.
    pub fn into_result(
        self,
        prev_log_id: Option<raft::LogId>,
        last_log_id: Option<raft::LogId>,
    ) -> Option<rpc::AppendResult<TypeConfig>> {
        Some(match self {
            Self::Success => Ok(last_log_id),
            Self::Conflict => Err(rpc::AppendError::Conflict { log_id: prev_log_id?, hint: None }),
            Self::HigherVote(vote) => Err(rpc::AppendError::HigherVote(vote.into())),
        })
    }
}

/// Asks for a vote or a pre-vote.
#[derive(Serialize, Deserialize)]
pub struct VoteRequest {
    vote: Vote,
    last_log_id: Option<LogId>,
    /// The leader told this candidate to take over, so voters need not wait for its lease to end.
    #[serde(default)]
    leadership_transfer: bool,
    /// The vote of that leader. Servers of older releases send and read only the flag above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    leadership_transfer_from: Option<Vote>,
}

impl From<rpc::VoteRequest<TypeConfig>> for VoteRequest {
    fn from(request: rpc::VoteRequest<TypeConfig>) -> Self {
        let rpc::VoteRequest { vote, last_log_id, leadership_transfer_from } = request;
        Self {
            vote: vote.into(),
            last_log_id: last_log_id.map(Into::into),
            leadership_transfer: leadership_transfer_from.is_some(),
            leadership_transfer_from: leadership_transfer_from.map(Into::into),
        }
    }
}

impl VoteRequest {
    /// openraft ignores the leader's lease only for a transfer that names the receiver's own vote.
    /// A request that has only the flag is taken to name it if that vote is of an earlier term. A
    /// delayed request then cannot depose a leader that was elected in the meantime.
    pub fn into_rpc(self, own_vote: raft::Vote) -> rpc::VoteRequest<TypeConfig> {
        let is_later_term = self.vote.leader_id.term > own_vote.leader_id.term;
        let implied = (self.leadership_transfer && is_later_term).then_some(own_vote);
        rpc::VoteRequest {
            vote: self.vote.into(),
            last_log_id: self.last_log_id.map(Into::into),
            leadership_transfer_from: self.leadership_transfer_from.map(Into::into).or(implied),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct VoteReply {
    vote: Vote,
    vote_granted: bool,
    last_log_id: Option<LogId>,
}

impl From<rpc::VoteResponse<TypeConfig>> for VoteReply {
    fn from(response: rpc::VoteResponse<TypeConfig>) -> Self {
        let rpc::VoteResponse { vote, vote_granted, last_log_id } = response;
        Self { vote: vote.into(), vote_granted, last_log_id: last_log_id.map(Into::into) }
    }
}

impl From<VoteReply> for rpc::VoteResponse<TypeConfig> {
    fn from(VoteReply { vote, vote_granted, last_log_id }: VoteReply) -> Self {
        Self { vote: vote.into(), vote_granted, last_log_id: last_log_id.map(Into::into) }
    }
}

/// Tells every voter which server is to lead next.
#[derive(Serialize, Deserialize)]
pub struct TransferRequest {
    from_leader: Vote,
    to_node_id: u64,
    last_log_id: Option<LogId>,
}

impl From<rpc::TransferLeaderRequest<TypeConfig>> for TransferRequest {
    fn from(request: rpc::TransferLeaderRequest<TypeConfig>) -> Self {
        Self {
            from_leader: (*request.from_leader()).into(),
            to_node_id: *request.to_node_id(),
            last_log_id: request.last_log_id().copied().map(Into::into),
        }
    }
}

impl From<TransferRequest> for rpc::TransferLeaderRequest<TypeConfig> {
    fn from(TransferRequest { from_leader, to_node_id, last_log_id }: TransferRequest) -> Self {
        Self::new(from_leader.into(), to_node_id, last_log_id.map(Into::into))
    }
}

pub type TransferReply = Result<(), TransferError>;

/// Why the chosen server does not take over.
#[derive(Serialize, Deserialize)]
pub enum TransferError {
    VoteChanged { expected: Vote, actual: Vote },
    LogNotFlushed { expected: Option<LogId>, actual: Option<LogId> },
}

impl From<rpc::TransferLeaderError<TypeConfig>> for TransferError {
    fn from(error: rpc::TransferLeaderError<TypeConfig>) -> Self {
        match error {
            rpc::TransferLeaderError::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            rpc::TransferLeaderError::LogNotFlushed { expected, actual } => Self::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }
    }
}

impl From<TransferError> for rpc::TransferLeaderError<TypeConfig> {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            TransferError::LogNotFlushed { expected, actual } => Self::LogNotFlushed {
                expected: expected.map(Into::into),
                actual: actual.map(Into::into),
            },
        }
    }
}

/// A snapshot request is one line of JSON with the vote and the metadata, followed by the state.
pub fn encode_snapshot(vote: raft::Vote, snapshot: raft::Snapshot) -> serde_json::Result<Vec<u8>> {
    let head = serde_json::to_vec(&(Vote::from(vote), SnapshotMeta::from(&snapshot.meta)))?;
    Ok([head, snapshot.snapshot].join(&b'\n'))
}

pub fn decode_snapshot(body: &[u8]) -> serde_json::Result<(raft::Vote, raft::Snapshot)> {
    let mut parts = body.splitn(2, |&byte| byte == b'\n');
    let (vote, meta): (Vote, SnapshotMeta) =
        serde_json::from_slice(parts.next().unwrap_or_default())?;
    let snapshot = parts.next().unwrap_or_default().to_vec();
    Ok((vote.into(), raft::Snapshot { meta: meta.into(), snapshot }))
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotReply {
    pub vote: Vote,
}

/// The literals are what released servers send, so they must never change.
#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    const LEADER: &str = r#"{"leader_id":{"term":3,"node_id":2},"committed":true}"#;
    const CANDIDATE: &str = r#"{"leader_id":{"term":4,"node_id":1},"committed":false}"#;
    const SIXTH: &str = r#"{"leader_id":{"term":3,"node_id":2},"index":6}"#;
    const SEVENTH: &str = r#"{"leader_id":{"term":3,"node_id":2},"index":7}"#;

    fn parse<T: DeserializeOwned>(json: &str) -> T {
        serde_json::from_str(json).unwrap()
    }

    fn to_json(message: impl Serialize) -> String {
        serde_json::to_string(&message).unwrap()
    }

    fn leader() -> raft::Vote {
        raft::Vote::new_committed(3, 2)
    }

    fn log_id(index: u64) -> raft::LogId {
        raft::LogId::new(leader().leader_id, index)
    }

    fn vote_request(last_fields: &str) -> String {
        format!(r#"{{"vote":{CANDIDATE},"last_log_id":{SEVENTH},{last_fields}}}"#)
    }

    #[test]
    fn an_append_request_keeps_its_json() {
        let entries = format!(r#"[{{"log_id":{SEVENTH},"payload":"Blank"}}]"#);
        let json = format!(
            r#"{{"vote":{LEADER},"prev_log_id":{SIXTH},"entries":{entries},"leader_commit":null}}"#
        );
        let request = rpc::AppendEntriesRequest::from(parse::<AppendRequest>(&json));
        assert_eq!((request.prev_log_id, request.leader_commit), (Some(log_id(6)), None));
        assert_eq!(to_json(AppendRequest::from(request)), json);
    }

    #[test]
    fn an_append_reply_keeps_its_json_and_takes_its_log_ids_from_the_request() {
        let conflict = |hint| Err(rpc::AppendError::Conflict { log_id: log_id(6), hint });
        let higher_vote = format!(r#"{{"HigherVote":{LEADER}}}"#);
        for (json, result) in [
            (r#""Success""#, Ok(Some(log_id(7)))),
            (r#""Conflict""#, conflict(None)),
            (&higher_vote, Err(rpc::AppendError::HigherVote(leader()))),
        ] {
            let received = parse::<AppendReply>(json).into_result(Some(log_id(6)), Some(log_id(7)));
            assert_eq!(received.as_ref(), Some(&result));
            assert_eq!(to_json(AppendReply::from(result)), json);
        }
        let with_hint = conflict(Some(rpc::ConflictHint::new(vec![log_id(2)])));
        assert_eq!(to_json(AppendReply::from(with_hint)), r#""Conflict""#);
        assert_eq!(AppendReply::Conflict.into_result(None, None), None);
    }

    #[test]
    fn a_vote_request_keeps_the_transfer_flag_and_adds_the_leaders_vote() {
        let transfer = format!(r#""leadership_transfer":true,"leadership_transfer_from":{LEADER}"#);
        for (fields, from) in
            [(r#""leadership_transfer":false"#, None), (&transfer, Some(leader()))]
        {
            let json = vote_request(fields);
            let request = parse::<VoteRequest>(&json).into_rpc(raft::Vote::new_committed(2, 3));
            assert_eq!(request.leadership_transfer_from, from);
            assert_eq!(to_json(VoteRequest::from(request)), json);
        }
    }

    #[test]
    fn the_transfer_flag_alone_overrides_only_a_leader_of_an_earlier_term() {
        let json = vote_request(r#""leadership_transfer":true"#);
        let from = |own| parse::<VoteRequest>(&json).into_rpc(own).leadership_transfer_from;
        assert_eq!(from(leader()), Some(leader()));
        assert_eq!(from(raft::Vote::new_committed(4, 3)), None);
    }

    #[test]
    fn a_vote_reply_keeps_its_json() {
        let json = format!(r#"{{"vote":{CANDIDATE},"vote_granted":true,"last_log_id":{SIXTH}}}"#);
        let response = rpc::VoteResponse::from(parse::<VoteReply>(&json));
        assert!(response.is_granted_to(&raft::Vote::new(4, 1)));
        assert_eq!(to_json(VoteReply::from(response)), json);
    }

    #[test]
    fn a_transfer_and_its_replies_keep_their_json() {
        let json = format!(r#"{{"from_leader":{LEADER},"to_node_id":1,"last_log_id":{SEVENTH}}}"#);
        let request = rpc::TransferLeaderRequest::from(parse::<TransferRequest>(&json));
        assert_eq!(request, rpc::TransferLeaderRequest::new(leader(), 1, Some(log_id(7))));
        assert_eq!(to_json(TransferRequest::from(request)), json);

        for json in [
            r#"{"Ok":null}"#.to_owned(),
            format!(r#"{{"Err":{{"VoteChanged":{{"expected":{LEADER},"actual":{CANDIDATE}}}}}}}"#),
            format!(r#"{{"Err":{{"LogNotFlushed":{{"expected":{SEVENTH},"actual":null}}}}}}"#),
        ] {
            let response = parse::<TransferReply>(&json).map_err(rpc::TransferLeaderError::from);
            assert_eq!(to_json(response.map_err(TransferError::from)), json);
        }
    }

    #[test]
    fn a_snapshot_and_its_reply_keep_their_bytes() {
        let members = r#"{"log_id":null,"membership":{"configs":[[2]],"nodes":{"2":{}}}}"#;
        let meta =
            format!(r#"{{"last_log_id":{SEVENTH},"last_membership":{members},"snapshot_id":""}}"#);
        let body = format!("[{LEADER},{meta}]\nthe\nstate");
        let (vote, snapshot) = decode_snapshot(body.as_bytes()).unwrap();
        assert_eq!((vote, &*snapshot.snapshot), (leader(), &b"the\nstate"[..]));
        assert_eq!(encode_snapshot(vote, snapshot).unwrap(), body.as_bytes());
        let reply = SnapshotReply { vote: vote.into() };
        assert_eq!(to_json(reply), format!(r#"{{"vote":{LEADER}}}"#));
    }
}
