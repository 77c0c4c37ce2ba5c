//! Makes the Raft membership match the members in the state, one safe step at a time. Each step
//! follows from the state alone, so a new leader continues where the last one stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::time::Duration;

use super::Server;
use crate::agent::control::raft::{Follower, Seats};
use crate::agent::control::state::{AccessCommand, Command, State};
use crate::model::NodeId;

/// A learner becomes a voter when it is at most this many entries behind.
const CAUGHT_UP_WITHIN: u64 = 16;
/// No event announces the progress of replication, so a waiting step is retried at this interval.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

#[derive(Debug)]
enum Step {
    FinishChange(BTreeSet<u64>),
    AddLearner(u64),
    Promote(u64),
    RemoveVoter(u64),
    RemoveLearner(u64),
    Forget(NodeId),
    RemoveNode(NodeId),
}

fn steps(state: &State, seats: Seats) -> Vec<Step> {
    let access = state.access();
    if let Some(voters) = seats.next_voters {
        return vec![Step::FinishChange(voters)];
    }
    let mut steps = Vec::new();
    for member in access.members() {
        let seat =
            member.raft_id.map(|id| (id, seats.voters.contains(&id), seats.learners.contains(&id)));
        steps.extend(match (member.leaving, seat) {
            (false, Some((id, false, false))) => Some(Step::AddLearner(id)),
            (false, Some((id, false, true))) => Some(Step::Promote(id)),
            (false, _) => None,
            (true, Some((id, true, _))) => Some(Step::RemoveVoter(id)),
            (true, Some((id, _, true))) => Some(Step::RemoveLearner(id)),
            (true, _) => Some(Step::Forget(member.id.clone())),
        });
    }
    if access.members().next().is_some() {
        let strays = state.nodes().filter(|node| access.member(&node.id).is_none());
        steps.extend(strays.map(|node| Step::RemoveNode(node.id.clone())));
    }
    steps
}

/// Whether a majority of these voters is reachable, so that they could commit.
pub fn have_quorum(voters: &BTreeSet<u64>, followers: &BTreeMap<u64, Follower>) -> bool {
    let in_touch = voters.iter().filter(|id| followers.get(id).is_some_and(|it| it.in_touch));
    2 * in_touch.count() > voters.len()
}

/// Runs for as long as this server leads.
pub async fn follow_members(server: &Server) {
    let due = |state: &State| {
        Some(steps(state, server.group.replica.seats())).filter(|it| !it.is_empty())
    };
    loop {
        let mut has_advanced = false;
        for step in server.wait_on_machines(due).await {
            match take(server, &step).await {
                Ok(done) => has_advanced = done,
                Err(error) => tracing::debug!("{step:?} failed: {error}"),
            }
            if has_advanced {
                break;
            }
        }
        if !has_advanced {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
}

/// Returns `false` if the step has to wait.
async fn take(server: &Server, step: &Step) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let group = &server.group;
    let (mut voters, followers) = (group.replica.seats().voters, group.followers());
    match *step {
        Step::FinishChange(ref voters) => group.set_voters(voters.clone()).await?,
        Step::AddLearner(id) => group.add_learner(id).await?,
        Step::Promote(id) => {
            let behind = followers.get(&id).filter(|it| it.in_touch).and_then(|it| it.behind);
            if behind.is_none_or(|behind| behind > CAUGHT_UP_WITHIN) {
                return Ok(false);
            }
            voters.insert(id);
            group.set_voters(voters).await?;
            tracing::info!("server {id} has caught up, and is now a voter");
        }
        Step::RemoveVoter(id) if id == group.id => {
            group.hand_over().await;
            return Ok(false);
        }
        Step::RemoveVoter(id) => {
            voters.remove(&id);
            if !have_quorum(&voters, &followers) {
                return Ok(false);
            }
            group.set_voters(voters).await?;
        }
        Step::RemoveLearner(id) => group.remove_learner(id).await?,
        Step::Forget(ref id) => {
            server.write(Command::Access(AccessCommand::Forget(id.clone()))).await?;
            tracing::info!("member {id} is removed");
        }
        Step::RemoveNode(ref node) => {
            server.write(Command::RemoveNode { node: node.clone() }).await?;
        }
    }
    Ok(true)
}
