//! Makes the Raft membership match the members in the state, one safe step at a time. Each step
//! follows from the state alone, so a new leader continues where the last one stopped.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use crate::agent::control::raft::RaftMembers;
use crate::agent::control::server::Server;
use crate::agent::control::server::quorum::has_quorum;
use crate::agent::control::state::{AccessCommand, Command, State, Topic};
use crate::model::NodeId;

/// A learner becomes a voter when it is at most this many entries behind.
const CAUGHT_UP_WITHIN: u64 = 16;
/// No event announces the progress of replication, so a waiting step is retried at this interval.
const RETRY_DELAY: Duration = Duration::from_millis(50);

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

fn pending_steps(state: &State, raft_members: RaftMembers) -> Vec<Step> {
    let access = state.access();
    if let Some(voters) = raft_members.next_voters {
        return vec![Step::FinishChange(voters)];
    }
    let mut steps = Vec::new();
    for member in access.members() {
        let membership = member
            .raft_id
            .map(|id| (id, raft_members.voters.contains(&id), raft_members.learners.contains(&id)));
        steps.extend(match (member.leaving, membership) {
            (false, Some((id, false, false))) => Some(Step::AddLearner(id)),
            (false, Some((id, false, true))) => Some(Step::Promote(id)),
            (false, _) => None,
            (true, Some((id, true, _))) => Some(Step::RemoveVoter(id)),
            (true, Some((id, _, true))) => Some(Step::RemoveLearner(id)),
            (true, _) => Some(Step::Forget(member.id.clone())),
        });
    }
    if access.members().next().is_some() {
        let non_members = state.nodes().filter(|node| access.member(&node.id).is_none());
        steps.extend(non_members.map(|node| Step::RemoveNode(node.id.clone())));
    }
    steps
}

/// Runs for as long as this server leads.
pub async fn reconcile(server: &Server) {
    let due = |state: &State| {
        Some(pending_steps(state, server.group.replica.members())).filter(|it| !it.is_empty())
    };
    loop {
        let mut has_advanced = false;
        for step in server.wait_for(Topic::Machines, due).await {
            match apply_step(server, &step).await {
                Ok(done) => has_advanced = done,
                Err(error) => tracing::debug!("{step:?} failed: {error}"),
            }
            if has_advanced {
                break;
            }
        }
        if !has_advanced {
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Returns `false` if the step has to wait.
async fn apply_step(server: &Server, step: &Step) -> Result<bool, Box<dyn Error + Send + Sync>> {
    let group = &server.group;
    let (mut voters, followers) = (group.replica.members().voters, group.followers());
    match *step {
        Step::FinishChange(ref voters) => group.set_voters(voters.clone()).await?,
        Step::AddLearner(id) => group.add_learner(id).await?,
        Step::Promote(id) => {
            let behind = followers.get(&id).filter(|it| it.reachable).and_then(|it| it.behind);
            if behind.is_none_or(|behind| behind > CAUGHT_UP_WITHIN) {
                return Ok(false);
            }
            voters.insert(id);
            group.set_voters(voters).await?;
            tracing::info!("server {id} has caught up, and is now a voter");
        }
        Step::RemoveVoter(id) if id == group.id => {
            group.transfer_leadership().await;
            return Ok(false);
        }
        Step::RemoveVoter(id) => {
            voters.remove(&id);
            if !has_quorum(&voters, &followers) {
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
