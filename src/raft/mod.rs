//! Replicates the cluster's state through openraft, and stores the log in redb. No other module
//! names either crate.

mod database;
mod log_store;
mod network;
mod state_machine;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, Config, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub use database::StoreError;
pub use state_machine::Replica;

use crate::cluster::{Command, Outcome, State};
use crate::model::Time;
use database::Store;
use log_store::LogStore;
use state_machine::StateMachine;

/// The id of the member that founds a group.
const FOUNDER: u64 = 1;
const START_LIMIT: Duration = Duration::from_secs(60);
/// Bounds both the log on disk and the replay at start-up.
const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 512;
const ENTRIES_KEPT_BEHIND_SNAPSHOT: u64 = 64;

/// One log entry. It carries the leader's clock, so that applying it reads none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    at: Time,
    commands: Vec<Command>,
}

impl Batch {
    fn apply_to(self, state: &mut State) -> Vec<Outcome> {
        self.commands.into_iter().map(|command| state.apply(command, self.at)).collect()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

openraft::declare_raft_types!(Types: D = Batch, R = Vec<Outcome>);

#[derive(Debug, thiserror::Error)]
pub enum RaftError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the replicated log is not available: {0}")]
    Unavailable(String),
}

fn unavailable(error: impl fmt::Display) -> RaftError {
    RaftError::Unavailable(error.to_string())
}

/// This machine's member of the Raft group.
pub struct Member {
    raft: openraft::Raft<Types, StateMachine>,
}

impl Member {
    /// Opens or founds the group stored in `file`, and returns once `replica` is up to date.
    pub async fn start(file: &Path, replica: Replica) -> Result<Self, RaftError> {
        let store = Store::open(file)?;
        let machine = StateMachine::restore(store.clone(), replica)?;
        let config = Config {
            cluster_name: "trueup".to_owned(),
            heartbeat_interval: 500,
            election_timeout_min: 1_500,
            election_timeout_max: 3_000,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
            max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEHIND_SNAPSHOT,
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(unavailable)?);
        let raft = openraft::Raft::new(FOUNDER, config, network::NoPeers, LogStore(store), machine)
            .await
            .map_err(unavailable)?;
        let member = Self { raft };
        let led = tokio::time::timeout(START_LIMIT, member.lead()).await;
        if let Err(error) = led.map_err(unavailable).flatten() {
            member.stop().await;
            return Err(error);
        }
        Ok(member)
    }

    async fn lead(&self) -> Result<(), RaftError> {
        if !self.raft.is_initialized().await.map_err(unavailable)? {
            let members = BTreeMap::from([(FOUNDER, BasicNode::default())]);
            self.raft.initialize(members).await.map_err(unavailable)?;
        }
        self.raft.wait(None).state(ServerState::Leader, "start").await.map_err(unavailable)?;
        // Committing an entry of our own applies everything before it.
        self.raft.write_blank().await.map_err(unavailable)?;
        Ok(())
    }

    /// Returns once the commands are on disk and applied, with an outcome for each.
    pub async fn propose(
        &self,
        commands: Vec<Command>,
        at: Time,
    ) -> Result<Vec<Outcome>, RaftError> {
        let reply = self.raft.client_write(Batch { at, commands }).await.map_err(unavailable)?;
        Ok(reply.data)
    }

    pub async fn stop(&self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!("the replicated log did not stop cleanly: {error}");
        }
    }
}

/// The state in `file`, read without changing the file. For use while no agent has it open.
pub fn read_stored_state(file: &Path) -> Result<State, StoreError> {
    state_machine::replay(&Store::open_copy(file)?)
}
