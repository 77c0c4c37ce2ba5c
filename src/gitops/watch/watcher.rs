//! The settings and parts of a watcher, which its loops and its lock all use.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::identity::LockHolder;
use super::last_good::LastGoodWriter;
use super::loader::SourceLoader;
use super::lock_state::LockState;
use super::metrics::Metrics;
use super::notice::NoticeSender;
use super::restarter::AgentRestarter;
use super::triggers::Triggers;
use crate::api::client::Client;
use crate::gitops::reconcile::{Events, GuardOverrides, Timeouts};

pub struct Watcher {
    pub client: Client,
    pub restarter: AgentRestarter,
    pub loader: SourceLoader,
    /// `None` if there is no data folder to keep the last good revision in.
    pub last_good: Option<LastGoodWriter>,
    /// An unheld lock for this source.
    pub unheld_lock: LockState,
    pub identity: LockHolder,
    pub triggers: Triggers,
    pub timeouts: Timeouts,
    pub overrides: GuardOverrides,
    /// The longest time between two comparisons of the cluster with the source.
    pub interval: Duration,
    pub events: Events,
    pub notices: NoticeSender,
    pub metrics: Arc<Metrics>,
    pub stop: CancellationToken,
}
