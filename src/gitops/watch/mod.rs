//! `reconcile --watch`, as three loops. One follows the source, and another keeps the cluster at
//! the last good revision, so a git host that hangs does not delay the repair of drift. The second
//! loop runs only while this watcher holds the source's lock, and so does the third, which follows the
//! jobs' health. Each source that `sources` lists has the second and the third for itself.

mod alert;
mod attempts;
mod controller;
mod follow;
mod followed;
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

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::source::Identity;
use last_good::LastGood;
use watcher::WatchedSource;

#[cfg(all(test, feature = "agent"))]
pub use controller::{Controller, ControllerSettings};
pub use host::Host;

pub use last_good::{LastGoodError, LastGoodStore};
pub use loader::find_identity;
pub use metrics::Metrics;
pub use monitor::Monitor;
#[cfg(all(test, feature = "agent"))]
pub use notice::{Notice, queue as notice_queue};
pub use notifier::{Notifier, PayloadFormat};
pub use restarter::AgentRestarter;
pub use revision::Revisions;
#[cfg(all(test, feature = "agent"))]
pub use revision::{GoodRevision, SourceState};
pub use triggers::Triggers;
pub use watcher::Watcher;

use lock::Lock;

/// How long a watcher that is stopping waits for its last notices to be delivered.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

impl Watcher {
    /// Runs until `stop` is cancelled. `last_good` is in force if the source cannot be used.
    pub async fn run(self, identity: Identity, last_good: Option<LastGood>) {
        let (starts, mut started) =
            mpsc::unbounded_channel::<(Arc<WatchedSource>, JoinHandle<()>)>();
        let (mut acting, mut deliveries) = (FuturesUnordered::new(), Vec::new());
        {
            let mut follow = std::pin::pin!(self.follow(identity, last_good, starts));
            loop {
                tokio::select! {
                    () = &mut follow => {}
                    Some((source, delivery)) = started.recv() => {
                        deliveries.push(delivery);
                        self.revisions.add(&source.state);
                        acting.push(self.act_for(source));
                    }
                    Some(()) = acting.next() => {}
                    () = self.stop.cancelled() => break,
                }
            }
        }
        drop(started);
        acting.count().await;
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, join_all(deliveries)).await;
    }

    /// Keeps the cluster at the source's last good revision, for as long as this watcher has its lock.
    async fn act_for(&self, source: Arc<WatchedSource>) {
        let WatchedSource { settings, state, owner, .. } = &*source;
        let (mut lock, mut controller) =
            (Lock::new(self, &source), controller::Controller::new(settings, state));
        let after_comparison = async |has_worked| match has_worked {
            true => self.restarter.note_answer(),
            false => self.restarter.restart_if_dead().await,
        };
        let act = async {
            loop {
                lock.acquire().await;
                settings.metrics.update(|it| it.is_acting = true);
                tokio::select! {
                    () = lock.hold(state) => {}
                    () = Monitor::new(settings, owner).run() => {}
                    () = controller.run(after_comparison) => {}
                }
                settings.metrics.update(|it| it.is_acting = false);
                controller.end_pass().await;
            }
        };
        settings.stop.run_until_cancelled(act).await;
        controller.end_pass().await;
        lock.release().await;
    }
}
