//! Keeps this server's Raft instance running, and restarts it when its store fails.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio_util::sync::CancellationToken;

use super::group::{Raft, RaftGroup};

const REOPEN_DELAY: Duration = Duration::from_secs(1);

impl RaftGroup {
    /// Keeps the status current and the store open until `stop`. A leader then transfers its
    /// leadership before it returns.
    pub async fn run(self, stop: CancellationToken) {
        while let Ok(raft) = self.raft() {
            let failure = tokio::select! {
                cause = self.publish_status_until_failure(&raft) => Some(cause),
                () = self.watch_leader(&raft) => None,
                () = async { stop.cancelled().await; self.transfer_leadership().await } => None,
            };
            self.mark_closed(failure.clone().unwrap_or_else(|| "it is stopping".to_owned()));
            let _ = raft.shutdown().await;
            drop(raft);
            let Some(cause) = failure else { return };
            tracing::error!("{cause}; running tasks are left alone, and the store is reopened");
            stop.run_until_cancelled(self.reopen()).await;
        }
    }

    /// Returns why Raft has stopped.
    async fn publish_status_until_failure(&self, raft: &Raft) -> String {
        let mut changes = raft.server_metrics();
        self.publish_status(raft);
        while changes.changed().await.is_ok() {
            self.publish_status(raft);
        }
        let state = raft.metrics().borrow_watched().running_state.clone();
        state.err().map_or_else(|| "Raft has stopped".to_owned(), |cause| cause.to_string())
    }

    async fn reopen(&self) {
        loop {
            tokio::time::sleep(REOPEN_DELAY).await;
            if self.start().await.is_ok() {
                return tracing::info!("the store takes writes again");
            }
        }
    }
}
