//! Linearizable reads and writes from any server. A read waits until this replica has caught up
//! with the leader. A write goes to the leader, and its result is read from this replica's own log.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::{sleep, timeout};

use super::{Server, WriteError};
use crate::agent::control::raft::{ReadPoint, Standing};
use crate::agent::control::state::{Applied, Command};
use crate::model::NodeId;

/// This is long enough for an election with a split vote.
const QUORUM_LIMIT: Duration = Duration::from_secs(4);
pub(super) const WRITE_LIMIT: Duration = Duration::from_secs(20);
/// The limit for one call to the leader. It is also how long a write may take before the quorum is
/// checked.
const ATTEMPT_LIMIT: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A write on its way to the leader.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// Identifies the write, so that the leader drops duplicates and the sender finds the result.
    pub tag: u64,
    /// The only term in which the write may take effect.
    pub term: u64,
    pub command: Command,
}

fn cannot_store(cause: impl std::fmt::Display) -> WriteError {
    WriteError::Unavailable(format!("the agent cannot store changes: {cause}"))
}

fn in_doubt(cause: impl std::fmt::Display) -> WriteError {
    WriteError::Unavailable(format!("{cause}; the change may still take effect"))
}

impl Server {
    /// After this returns, `read` shows every write that any server acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        self.reach_leader(None).await.map(drop)
    }

    /// Catches up, and passes a node's heartbeat on to the leader. Returns the leader's term.
    pub(super) async fn reach_leader(&self, heard: Option<&NodeId>) -> Result<u64, WriteError> {
        let mut standing = self.group.standing();
        let attempts = async {
            loop {
                let now = standing.borrow_and_update().clone();
                if now.alone && (now.leader.is_some() || now.broken.is_some()) {
                    heard.inspect(|node| self.liveness.hear(node));
                    return Ok(now.term);
                }
                now.broken.as_ref().map_or(Ok(()), |cause| Err(cannot_store(cause)))?;
                let point = tokio::select! {
                    point = timeout(ATTEMPT_LIMIT, self.ask_read_point(&now, heard)) => point,
                    _ = standing.changed() => continue,
                };
                match point {
                    Ok(Some(ReadPoint { term, index })) => {
                        self.group.replica.reach(index).await;
                        return Ok(term);
                    }
                    _ => drop(timeout(RETRY_PAUSE, standing.changed()).await),
                }
            }
        };
        timeout(QUORUM_LIMIT, Box::pin(attempts)).await.unwrap_or_else(|_| {
            Err(WriteError::Unavailable(
                "there is no quorum: this server reaches no leader that a majority of the servers \
                 follows (see `trueup cluster status`)"
                    .to_owned(),
            ))
        })
    }

    async fn ask_read_point(&self, now: &Standing, heard: Option<&NodeId>) -> Option<ReadPoint> {
        let Some(leader) = now.leader else { return std::future::pending().await };
        if leader == self.group.id {
            return self.read_point(heard).await;
        }
        let mesh = self.group.mesh.get()?;
        mesh.call(&mesh.server(leader).ok()?, "read-point", &heard).await.ok()?
    }

    /// The leader's side of `request_read_point`.
    pub(super) async fn read_point(&self, heard: Option<&NodeId>) -> Option<ReadPoint> {
        heard.inspect(|node| self.liveness.hear(node));
        self.group.read_point().await.ok()
    }

    /// Applies a command at most once, even across a change of leader. After this returns, `read`
    /// shows the write.
    pub async fn write(&self, command: Command) -> Result<Applied, WriteError> {
        let late = || Err(cannot_store(format!("no commit within {WRITE_LIMIT:?}")));
        timeout(WRITE_LIMIT, Box::pin(self.write_until_applied(command)))
            .await
            .unwrap_or_else(|_| late())
    }

    async fn write_until_applied(&self, command: Command) -> Result<Applied, WriteError> {
        let lost_track = || in_doubt("this server fell behind the leader");
        let mut awaited = self.group.replica.await_write();
        let mut standing = self.group.standing();
        let term = standing.borrow().term;
        let mut proposal = Proposal { tag: awaited.tag, term, command };
        loop {
            let now = standing.borrow_and_update().clone();
            now.broken.as_ref().map_or(Ok(()), |cause| Err(cannot_store(cause)))?;
            let submit = async {
                let is_queued = self.submit(&now, &proposal).await;
                sleep(if is_queued { ATTEMPT_LIMIT } else { RETRY_PAUSE }).await;
            };
            tokio::select! {
                biased;
                outcome = &mut awaited.outcome => return Ok(outcome.map_err(|_| lost_track())??),
                _ = timeout(2 * ATTEMPT_LIMIT, submit) => {}
                _ = standing.changed() => {}
            }
            // After catching up there are three cases. The result has arrived. Or the term is the
            // same, and its leader drops a duplicate by its tag. Or the term is over, and what was
            // sent in it can never apply. In the last two it is safe to send again.
            let reached = self.reach_leader(None).await;
            match awaited.outcome.try_recv() {
                Ok(outcome) => return Ok(outcome?),
                Err(TryRecvError::Closed) => return Err(lost_track()),
                Err(TryRecvError::Empty) => proposal.term = reached.map_err(in_doubt)?,
            }
        }
    }

    async fn submit(&self, now: &Standing, proposal: &Proposal) -> bool {
        match (now.leader, self.group.mesh.get()) {
            (Some(leader), _) if leader == self.group.id => self.enqueue(proposal.clone()).await,
            (Some(leader), Some(mesh)) => {
                let Ok(leader) = mesh.server(leader) else { return false };
                mesh.call(&leader, "propose", proposal).await.unwrap_or(false)
            }
            _ => false,
        }
    }

    /// The leader's side of `submit`. Returns whether the proposal was queued.
    pub(super) async fn enqueue(&self, proposal: Proposal) -> bool {
        let term = self.leads_in(&self.group.standing().borrow());
        term == Some(proposal.term) && self.proposals.send(proposal).await.is_ok()
    }

    /// The current term, if this server is the leader.
    pub(super) fn leads_in(&self, standing: &Standing) -> Option<u64> {
        (standing.leader == Some(self.group.id)).then_some(standing.term)
    }
}
