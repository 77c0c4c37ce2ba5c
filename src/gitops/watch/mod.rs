//! `reconcile --watch`. One loop follows the source and another keeps the cluster at the last good
//! revision, so a git host that hangs holds up no healing. The second runs only under the lock.

mod attempts;
mod follow;
mod keep;
mod lock;
mod triggers;
mod vitals;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use lock::{Holder, Post};
pub use triggers::Triggers;
pub use vitals::Vitals;

use crate::api::client::Client;
use crate::gitops::plan::{Intent, Plan};
use crate::gitops::reconcile::{Events, Limits, Permissions, Report};
use crate::model::Time;
use keep::Keeper;
use lock::{Lock, Staleness};

pub enum Unusable {
    /// Reading it again is cheap, and its author may mend it at any moment.
    Invalid(String),
    Unreachable(String),
}

/// A good revision of the source.
#[derive(Clone)]
pub struct Reading {
    pub intent: Arc<Intent>,
    pub at: Time,
    /// The newest record that had been seen when the reading began. A newer one may come from a
    /// revision that this reading has missed.
    pub after_record: u64,
}

/// What is worth telling to somebody who is not reading the log.
pub enum Notice {
    PassBegan(Arc<Plan>),
    /// With a report for each step, those that were held back too.
    PassEnded(Arc<Plan>, Vec<Report>),
    Trouble(String),
    Recovery(String),
}

/// What the watcher needs from the command that runs it.
#[async_trait]
pub trait Host: Send + Sync {
    async fn load(&self) -> Result<Intent, Unusable>;
    /// Keeps a reading for after a restart. Unless `is_new`, only its time has changed.
    async fn remember(&self, reading: &Reading, is_new: bool);
    /// The target does not answer. A host that can start it does.
    async fn revive(&self);
    /// Only where that is certain.
    fn has_died(&self, holder: &Holder) -> bool;
    /// Text without the source's secrets.
    fn scrub(&self, text: &str) -> String;
    fn notice(&self, notice: Notice);
}

pub struct Watcher {
    pub client: Client,
    pub host: Arc<dyn Host>,
    /// The source's lock, as nobody holds it.
    pub post: Post,
    pub identity: Holder,
    pub triggers: Triggers,
    pub limits: Limits,
    pub permissions: Permissions,
    pub interval: Duration,
    pub events: Events,
    pub vitals: Arc<Vitals>,
    pub stop: CancellationToken,
}

/// What passes between the two loops.
struct Shared {
    reading: watch::Sender<Option<Reading>>,
    staleness: watch::Sender<Option<Staleness>>,
    newest_record: AtomicU64,
}

impl Watcher {
    /// Runs until `stop` is cancelled. `remembered` is in force if the source cannot be used.
    pub async fn run(self, remembered: Option<Reading>) {
        let shared = Shared {
            reading: watch::Sender::new(None),
            staleness: watch::Sender::new(None),
            newest_record: AtomicU64::new(remembered.as_ref().map_or(0, |it| it.after_record)),
        };
        let (mut lock, mut keeper) = (Lock::new(&self), Keeper::new(&self, &shared));
        let act = async {
            loop {
                lock.acquire().await;
                self.vitals.update(|it| it.is_acting = true);
                tokio::select! {
                    () = lock.hold(shared.staleness.subscribe()) => {}
                    () = keeper.keep_cluster() => {}
                }
                self.vitals.update(|it| it.is_acting = false);
                keeper.end_pass().await;
            }
        };
        tokio::select! {
            () = self.follow_source(&shared, remembered) => {}
            () = act => {}
            () = self.stop.cancelled() => {}
        }
        keeper.end_pass().await;
        lock.release().await;
    }
}
