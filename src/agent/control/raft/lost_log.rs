//! Brings back a server whose log is missing, empty or older than it was.
//!
//! Such a server has forgotten votes and entries that others count on. If it voted, a server that
//! lacks acknowledged writes could win. If it took entries from just any leader, a deposed one could
//! regain a quorum. So Raft stays closed until enough other servers have said who leads. The server
//! then copies that leader's log, and votes again once it has all that the leader had.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::database::{Key, Store};
use super::error::RaftError;
use super::format;
use super::group::{Raft, RaftGroup};
use super::log_store::catch_up_target;
use super::network::{LogState, ask_for_log_state};
use crate::agent::mesh::MeshSlot;

/// No event says that another server has started or won an election.
const SURVEY_INTERVAL: Duration = Duration::from_millis(200);

/// Asks every other server, and returns how many there are and the answers by id.
pub async fn survey(mesh: &MeshSlot) -> (usize, BTreeMap<u64, LogState>) {
    let others = mesh.get().map(|mesh| mesh.other_servers()).unwrap_or_default();
    let ask = async |id: u64| Some((id, ask_for_log_state(mesh, id).await?));
    let answers = join_all(others.iter().filter_map(|it| it.raft_id).map(ask)).await;
    (others.len(), answers.into_iter().flatten().collect())
}

/// Returns the leader's answer, if it is certain that no later leader has had this server's help.
///
/// Every quorum that this server was part of must have a member among those that answered. One of
/// the `others` may be a learner, which is why an odd number of them counts as one less.
fn leader_to_follow(others: usize, answers: &BTreeMap<u64, LogState>) -> Option<LogState> {
    let may_be_silent = (others / 2).saturating_sub(1);
    if answers.len() + may_be_silent < others {
        return None;
    }
    let newest = answers.values().map(|it| it.vote.leader_id).max()?;
    let leader = answers.get(&newest.node_id)?;
    (leader.vote.leader_id == newest && leader.vote.committed).then_some(*leader)
}

impl RaftGroup {
    /// Waits for a leader that is safe to follow, and then replaces the lost log with an empty one
    /// that follows no earlier leader. Until then the store is left as it was found.
    pub(super) async fn replace_lost_log(&self) -> Result<(), RaftError> {
        let LogState { vote, last_log_id } = loop {
            let (others, answers) = survey(&self.mesh).await;
            match leader_to_follow(others, &answers) {
                Some(leader) => break leader,
                None => tokio::time::sleep(SURVEY_INTERVAL).await,
            }
        };
        Store::replace_lost(&self.file, |tables| {
            tables.put(Key::Vote, &format::Vote::from(vote))?;
            tables.put(Key::CatchUpTo, &last_log_id.map(format::LogId::from))
        })?;
        tracing::info!("copying the log from server {}", vote.leader_id.node_id);
        Ok(())
    }

    /// Returns once this server may vote, which is at once unless it has lost its log.
    pub(super) async fn finish_catching_up(
        &self,
        raft: &Raft,
        store: &Store,
    ) -> std::io::Result<()> {
        let Some(target) = catch_up_target(store)? else { return Ok(()) };
        self.replica.wait_until_applied_id(target).await;
        store.commit(|tables| tables.put(Key::CatchUpTo, &None::<format::LogId>)).await?;
        raft.runtime_config().elect(true);
        self.mark_caught_up(raft);
        tracing::info!("this server has caught up, and votes again");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::control::raft::type_config::Vote;

    /// Each answer is a server's id and its vote.
    fn followed(others: usize, votes: &[(u64, Vote)]) -> Option<u64> {
        let answer = |&(id, vote)| (id, LogState { vote, last_log_id: None });
        let leader = leader_to_follow(others, &votes.iter().map(answer).collect());
        leader.map(|it| it.vote.leader_id.node_id)
    }

    #[test]
    fn a_leader_is_followed_only_if_no_later_one_can_exist() {
        let (two_leads, later) = (Vote::new_committed(3, 2), Vote::new_committed(4, 3));
        let all_follow = |ids: &[u64]| ids.iter().map(|&id| (id, two_leads)).collect::<Vec<_>>();
        assert_eq!(followed(1, &all_follow(&[2])), Some(2));
        assert_eq!(followed(2, &all_follow(&[2, 3])), Some(2));
        assert_eq!(followed(4, &all_follow(&[2, 3, 4])), Some(2));
        assert_eq!(followed(2, &[(2, two_leads), (3, later)]), Some(3));

        // A silent server may have been elected with the vote that this one has forgotten.
        assert_eq!(followed(2, &all_follow(&[2])), None);
        assert_eq!(followed(3, &all_follow(&[2, 3])), None);
        assert_eq!(followed(4, &all_follow(&[2, 3])), None);
        // The leader is silent, is this server itself, or has not won yet.
        assert_eq!(followed(4, &all_follow(&[3, 4, 5])), None);
        assert_eq!(followed(2, &[(2, two_leads), (3, Vote::new_committed(4, 1))]), None);
        assert_eq!(followed(2, &[(2, two_leads), (3, Vote::new(4, 3))]), None);
        assert_eq!(followed(0, &[]), None);
    }
}
