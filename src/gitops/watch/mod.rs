//! `reconcile --watch`, as two loops. One follows the source, and the other keeps the cluster at
//! the last good revision, so a git host that hangs does not delay the repair of drift. The second
//! loop runs only while this watcher holds the source's lock.

mod attempts;
mod controller;
mod follow;
mod host;
mod identity;
mod last_good;
mod loader;
mod lock;
mod lock_state;
mod metrics;
mod notice;
mod notifier;
mod pass_reporter;
mod restarter;
mod revision;
pub mod server;
mod triggers;
mod watcher;

pub use host::Host;
pub use identity::LockHolder;
pub use last_good::{LastGoodError, LastGoodStore, LastGoodWriter};
pub use loader::{SourceLoader, find_owner_and_address};
pub use lock_state::LockState;
pub use metrics::Metrics;
pub use notifier::{Notifier, PayloadFormat};
pub use pass_reporter::PassReporter;
pub use restarter::AgentRestarter;
pub use triggers::Triggers;
pub use watcher::Watcher;

use controller::Controller;
use lock::Lock;
use revision::{GoodRevision, SourceState};

impl Watcher {
    /// Runs until `stop` is cancelled. `remembered` is in force if the source cannot be used.
    pub async fn run(self, remembered: Option<GoodRevision>) {
        remembered.iter().for_each(|revision| self.loader.hide(&revision.intent.secrets));
        let source_state = SourceState::new(remembered.as_ref());
        let (mut lock, mut controller) = (Lock::new(&self), Controller::new(&self, &source_state));
        let act = async {
            loop {
                lock.acquire().await;
                self.metrics.update(|it| it.is_acting = true);
                tokio::select! {
                    () = lock.hold(source_state.staleness.subscribe()) => {}
                    () = controller.run() => {}
                }
                self.metrics.update(|it| it.is_acting = false);
                controller.end_pass().await;
            }
        };
        tokio::select! {
            () = self.follow_source(&source_state, remembered) => {}
            () = act => {}
            () = self.stop.cancelled() => {}
        }
        controller.end_pass().await;
        lock.release().await;
    }
}
