//! `reconcile --watch`, as three loops. One follows the source, and another keeps the cluster at
//! the last good revision, so a git host that hangs does not delay the repair of drift. The second
//! loop runs only while this watcher holds the source's lock, and so does the third, which follows the
//! jobs' health.

mod alert;
mod attempts;
mod controller;
mod follow;
mod host;

mod last_good;
mod loader;
mod lock;

mod losses;
mod metrics;
mod monitor;
mod notice;
mod notifier;
mod pass_reporter;
mod restarter;
mod revision;
pub mod server;
mod triggers;
mod watcher;

pub use controller::{Controller, ControllerSettings};
pub use host::Host;

pub use last_good::{LastGoodError, LastGoodStore, LastGoodWriter};
pub use loader::{SourceLoader, find_owner_and_address};
pub use metrics::Metrics;
pub use monitor::Monitor;
#[cfg(all(test, feature = "agent"))]
pub use notice::{Notice, queue as notice_queue};
pub use notifier::{Notifier, PayloadFormat};
pub use pass_reporter::PassReporter;
pub use restarter::AgentRestarter;
pub use revision::{GoodRevision, SourceState};
pub use triggers::Triggers;
pub use watcher::Watcher;

use lock::Lock;

impl Watcher {
    /// Runs until `stop` is cancelled. `remembered` is in force if the source cannot be used.
    pub async fn run(self, remembered: Option<GoodRevision>) {
        let source_state = SourceState::new(remembered.as_ref());
        let (mut lock, mut controller) =
            (Lock::new(&self), Controller::new(&self.settings, &source_state));
        let act = async {
            loop {
                lock.acquire().await;
                self.settings.metrics.update(|it| it.is_acting = true);
                tokio::select! {
                    () = lock.hold(&source_state) => {}
                    () = Monitor::new(&self.settings, &self.unheld_lock.owner).run() => {}
                    () = controller.run(async || self.restarter.restart_if_dead().await) => {}
                }
                self.settings.metrics.update(|it| it.is_acting = false);
                controller.end_pass().await;
            }
        };
        tokio::select! {
            () = self.follow_source(&source_state, remembered) => {}
            () = act => {}
            () = self.settings.stop.cancelled() => {}
        }
        controller.end_pass().await;
        lock.release().await;
    }
}
