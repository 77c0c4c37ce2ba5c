//! This server's place in the Raft group. It outlasts a store that fails and is opened again.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError as Refusal};
use openraft::{Config, ReadPolicy, ServerState, SnapshotPolicy};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::database::Store;
use super::log_store::LogStore;
use super::network::Network;
use super::state_machine::StateMachine;
use super::{Batch, Raft, RaftError, Replica, unavailable};
use crate::agent::control::state::FOUNDER;
use crate::agent::mesh::MeshSlot;

const START_LIMIT: Duration = Duration::from_secs(60);
const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// The state machine takes up an offer once enough bytes were logged.
const ENTRIES_BETWEEN_SNAPSHOT_OFFERS: u64 = 16;
const ENTRIES_KEPT_BEHIND_SNAPSHOT: u64 = 32;
const ENTRIES_PER_CALL: u64 = 32;
const HEARTBEAT_MS: u64 = 200;
/// A follower waits for the longer one and then for a time between the two: 1.15 to 1.4 s of
/// silence. A leader whose process has ended is replaced sooner, by `presence`.
const ELECTION_MS: (u64, u64) = (450, 700);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub term: u64,
    pub leader: Option<u64>,
    /// The group has no other server, not even a learner.
    pub alone: bool,
    /// Why the store is closed, as on a full disk.
    pub broken: Option<String>,
}

/// Whoever has applied this entry has seen every write that was acknowledged before it was asked
/// for, and all that earlier terms will ever commit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReadPoint {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone)]
pub struct Group {
    pub id: u64,
    pub replica: Replica,
    pub mesh: MeshSlot,
    file: Arc<PathBuf>,
    raft: Arc<RwLock<Option<Raft>>>,
    standing: watch::Sender<Standing>,
}

fn config() -> Result<Arc<Config>, RaftError> {
    let config = Config {
        cluster_name: "trueup".to_owned(),
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS.0,
        election_timeout_max: ELECTION_MS.1,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must find it by an election.
        enable_leader_restore: Some(false),
        // A leader that can send but not hear falls silent, so that the others elect.
        quorum_loss_probe_interval: Some(3 * ELECTION_MS.1),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOT_OFFERS),
        max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEHIND_SNAPSHOT,
        max_payload_entries: ENTRIES_PER_CALL,
        backoff: Some("50ms 100ms ...400ms".to_owned()),
        ..Config::default()
    };
    Ok(Arc::new(config.validate().map_err(unavailable)?))
}

impl Group {
    /// Opens the store, or founds a group in it. A group of one is up to date on return.
    pub async fn open(file: PathBuf, id: u64, mesh: MeshSlot) -> Result<Self, RaftError> {
        let (replica, raft, standing) = Default::default();
        let group = Self { id, replica, mesh, file: Arc::new(file), raft, standing };
        group.start().await?;
        Ok(group)
    }

    async fn start(&self) -> Result<(), RaftError> {
        let store = Store::open(&self.file)?;
        let machine = StateMachine::restore(store.clone(), self.replica.clone())?;
        let network = Network(self.mesh.clone());
        let raft = Raft::new(self.id, config()?, network, LogStore(store), machine).await;
        let raft = raft.map_err(unavailable)?;
        let led = tokio::time::timeout(START_LIMIT, self.lead_if_alone(&raft)).await;
        if let Err(error) = led.map_err(unavailable).flatten() {
            let _ = raft.shutdown().await;
            return Err(error);
        }
        *self.raft.write() = Some(raft.clone());
        self.publish(&raft);
        Ok(())
    }

    async fn lead_if_alone(&self, raft: &Raft) -> Result<(), RaftError> {
        if self.id == FOUNDER && !raft.is_initialized().await.map_err(unavailable)? {
            raft.initialize(BTreeSet::from([FOUNDER])).await.map_err(unavailable)?;
        } else {
            let voters = raft.with_raft_state(|state| {
                state.membership_state.effective().voter_ids().collect::<Vec<_>>()
            });
            if voters.await.map_err(unavailable)? != [self.id] {
                return Ok(());
            }
            raft.trigger().elect(false).await.map_err(unavailable)?;
        }
        raft.wait(None).state(ServerState::Leader, "start").await.map_err(unavailable)?;
        // Committing an entry of our own applies everything before it.
        raft.write_blank().await.map(drop).map_err(unavailable)
    }

    fn publish(&self, raft: &Raft) {
        let metrics = raft.server_metrics().borrow_watched().clone();
        let is_stale = metrics.current_leader == Some(self.id) && !metrics.state.is_leader();
        let now = Standing {
            term: metrics.vote.leader_id.term,
            leader: metrics.current_leader.filter(|_| !is_stale),
            alone: metrics.membership_config.nodes().map(|(&id, _)| id).eq([self.id]),
            broken: None,
        };
        // With nobody to hear from, a leader needs no timer.
        raft.runtime_config().tick(!(now.alone && now.leader == Some(self.id)));
        self.standing.send_if_modified(|known| std::mem::replace(known, now.clone()) != now);
    }

    /// Keeps the standing true and the store open until `stop`, and then hands over the lead.
    pub async fn run(self, stop: CancellationToken) {
        while let Ok(raft) = self.raft() {
            let failed = tokio::select! {
                cause = self.follow(&raft) => Some(cause),
                () = self.watch_leaders(&raft) => None,
                () = async { stop.cancelled().await; self.hand_over().await } => None,
            };
            *self.raft.write() = None;
            let cause = failed.clone().unwrap_or_else(|| "it is stopping".to_owned());
            self.standing.send_modify(|it| (it.leader, it.broken) = (None, Some(cause)));
            let _ = raft.shutdown().await;
            drop(raft);
            let Some(cause) = failed else { return };
            tracing::error!("{cause}; running tasks are left alone, and the store is reopened");
            stop.run_until_cancelled(self.reopen()).await;
        }
    }

    /// Returns why Raft has stopped.
    async fn follow(&self, raft: &Raft) -> String {
        let mut changes = raft.server_metrics();
        self.publish(raft);
        while changes.changed().await.is_ok() {
            self.publish(raft);
        }
        let state = raft.metrics().borrow_watched().running_state.clone();
        state.err().map_or_else(|| "Raft has stopped".to_owned(), |cause| cause.to_string())
    }

    async fn reopen(&self) {
        loop {
            tokio::time::sleep(REOPEN_PAUSE).await;
            if self.start().await.is_ok() {
                return tracing::info!("the store takes writes again");
            }
        }
    }

    pub(super) fn raft(&self) -> Result<Raft, RaftError> {
        let raft = self.raft.read().clone();
        raft.ok_or_else(|| unavailable(self.standing.borrow().broken.clone().unwrap_or_default()))
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    /// Returns once the entry is committed and applied. Without a quorum that may be never.
    pub async fn propose(&self, batch: Batch) -> Result<(), RaftError> {
        match self.raft()?.client_write(batch).await {
            Ok(_) => Ok(()),
            Err(Refusal::APIError(ClientWriteError::ForwardToLeader(_))) => {
                Err(RaftError::NotLeading)
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    /// Has a quorum confirm that this server still leads. No clock is trusted.
    pub async fn read_point(&self) -> Result<ReadPoint, RaftError> {
        let confirmed = self.raft()?.get_read_linearizer(ReadPolicy::ReadIndex).await;
        let id = confirmed.map_err(|_| RaftError::NotLeading)?.read_log_id();
        Ok(ReadPoint { term: id.committed_leader_id().term, index: id.index() })
    }
}
