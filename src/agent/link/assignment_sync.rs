//! Keeps the node's assignment current. It comes from the servers while they answer, and from disk
//! if none answers at start-up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::assignment::LocalAssignment;
use super::client::Link;
use crate::api::{Assignment, NodeCall, NodeReply};

/// The stored assignment may be stale, so a starting node waits this long for the servers' one.
const WAIT_FOR_SERVERS: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(100);

impl Link {
    /// Never returns.
    pub async fn sync_assignment(&self) {
        tokio::join!(
            self.save_on_change(),
            self.fall_back_on_disk(),
            self.poll_servers(),
            self.enforce_disconnect_timeouts(),
        );
    }

    /// Makes the node stop every allocation, and deletes the stored assignment.
    pub fn clear_assignment(&self) {
        self.assignment.send_modify(|local| local.replace(Assignment::default()));
        let _ = std::fs::remove_file(&self.assignment_file);
    }

    async fn poll_servers(&self) {
        let mut after = 0;
        loop {
            match self.call(NodeCall::Assignment { after }).await {
                Ok(NodeReply::Assignment(assignment)) => {
                    after = assignment.index;
                    self.assignment.send_modify(|local| local.replace(assignment));
                }
                _ => {
                    after = 0;
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn fall_back_on_disk(&self) {
        let stored = self.mesh.get().and_then(|_| LocalAssignment::load(&self.assignment_file));
        let Some(stored) = stored else { return };
        self.assignment.send_modify(|local| local.stopped_locally.extend(stored.stopped_locally));
        sleep(WAIT_FOR_SERVERS).await;
        if self.assignment.borrow().version() == 0 {
            tracing::warn!("no server answers, so the last assignment starts from disk");
            self.assignment.send_modify(|local| {
                local.replace(stored.from_servers);
                // It is not known how long the node has been away, so every timeout has passed.
                local.stop_timed_out(Duration::MAX);
            });
        }
    }

    async fn enforce_disconnect_timeouts(&self) {
        let mut assignment = self.assignment.subscribe();
        let mut disconnected_at = self.disconnected_at.subscribe();
        loop {
            let shortest =
                assignment.borrow_and_update().disconnect_timeouts().map(|(_, it)| it).min();
            let since = *disconnected_at.borrow_and_update();
            let timed_out = async {
                tokio::time::sleep_until(since? + shortest?).await;
                since
            };
            tokio::select! {
                _ = assignment.changed() => {}
                _ = disconnected_at.changed() => {}
                Some(since) = timed_out => {
                    let disconnected_for = Instant::now() - since;
                    self.assignment.send_modify(|local| local.stop_timed_out(disconnected_for));
                }
            }
        }
    }

    /// An agent that is in no cluster saves nothing here, because its own server has the
    /// assignment in its store.
    async fn save_on_change(&self) {
        let mut assignment = self.assignment.subscribe();
        while assignment.changed().await.is_ok() {
            if self.mesh.get().is_none() || assignment.borrow().version() == 0 {
                continue;
            }
            let latest = assignment.borrow_and_update().clone();
            let file = self.assignment_file.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || latest.save(&file)).await {
                tracing::warn!("cannot write {}: {error}", self.assignment_file.display());
            }
        }
    }
}
