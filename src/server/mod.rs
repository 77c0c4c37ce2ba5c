//! The control plane: Nomad's HTTP API over the replicated state, and the leader's loop.

pub mod catalogue;
mod http;
mod keyring;
mod leader;
mod lookups;
mod routes;
pub mod views;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Applied, Command, Rejection, Retention, State};
use crate::raft::{Member, RaftError, Replica};
use leader::{Leader, Write};

pub use http::{ApiError, MAX_BODY_BYTES};
pub use keyring::Keyring;

const WRITE_LIMIT: Duration = Duration::from_secs(20);
const QUEUED_WRITES: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The write may or may not have happened.
    #[error("the agent cannot store changes: {0}")]
    Unavailable(String),
}

#[derive(Clone)]
pub struct Server {
    replica: Replica,
    keyring: Keyring,
    writes: mpsc::Sender<Write>,
}

impl Server {
    /// Returns once the stored state is loaded. The task ends after `stop` is cancelled.
    pub async fn start(
        file: &Path,
        retention: Retention,
        stop: CancellationToken,
    ) -> Result<(Self, JoinHandle<()>), RaftError> {
        let replica = Replica::default();
        let member = Member::start(file, replica.clone()).await?;
        let keyring = Keyring::in_folder(file.parent().unwrap_or(file));
        // A new key would not open them, and would hide that the old one is lost.
        if replica.read(|state| state.variables().next().is_none())
            && let Err(error) = keyring.create_if_absent()
        {
            tracing::error!("variables cannot be stored: {error}");
        }
        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        let leader =
            Leader { file: PathBuf::from(file), replica: replica.clone(), retention, queue, stop };
        Ok((Self { replica, keyring, writes }, tokio::spawn(leader.run(member))))
    }

    pub fn routes(&self) -> axum::Router {
        routes::all().with_state(self.clone())
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.replica.read(look)
    }

    /// Waits until `look` finds something. The caller owns the deadline.
    pub async fn wait_for<T>(&self, look: impl FnMut(&State) -> Option<T>) -> T {
        self.replica.wait_for(look).await
    }

    pub async fn write(&self, command: Command) -> Result<Applied, WriteError> {
        let (reply, outcome) = oneshot::channel();
        let exchange = async {
            self.writes.send(Write { command, reply }).await.ok()?;
            outcome.await.ok()
        };
        match tokio::time::timeout(WRITE_LIMIT, exchange).await {
            Ok(Some(outcome)) => outcome,
            Ok(None) => Err(WriteError::Unavailable("it is stopping".to_owned())),
            Err(_) => Err(WriteError::Unavailable(format!("no commit within {WRITE_LIMIT:?}"))),
        }
    }
}
