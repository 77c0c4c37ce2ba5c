//! The settings and parts of a watcher, and of each source that it follows.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::controller::ControllerSettings;
use super::host::Host;
use super::last_good::LastGoodWriter;
use super::loader::RevisionCheck;
use super::metrics::Metrics;
use super::notifier::Notifier;
use super::restarter::AgentRestarter;
use super::revision::{Revisions, SourceState};
use super::triggers::Triggers;
use crate::api::client::Client;
use crate::gitops::commit_status::CommitStatuses;
use crate::gitops::lock_holder::LockHolder;
use crate::gitops::reconcile::{Events, GuardOverrides, Timeouts};
use crate::gitops::source::Source;
use crate::host::DataDir;

pub struct Watcher {
    pub source: Source,
    pub triggers: Triggers,
    pub client: Client,
    /// The target as messages name it.
    pub target: String,
    /// The target is a trueup agent, so jobs that only Nomad can run are errors.
    pub is_embedded: bool,
    pub restarter: AgentRestarter,
    pub identity: LockHolder,
    pub timeouts: Timeouts,
    pub overrides: GuardOverrides,
    pub interval: Duration,
    /// `None` if there is no data folder to keep the last good revisions in.
    pub data_dir: Option<DataDir>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub revisions: Revisions,
    pub notifier: Option<Notifier>,
    pub statuses: CommitStatuses,
    pub host: Arc<dyn Host>,
    /// Also report the files that were passed over.
    pub verbose: bool,
    pub stop: CancellationToken,
}

/// The source that the user named, or one that it lists. Each has its own lock, passes and last good revision.
pub(super) struct WatchedSource {
    pub owner: String,
    /// Where its lock is, unless the token has no rights there.
    pub namespace: String,
    pub settings: ControllerSettings,
    pub check: RevisionCheck,
    pub last_good: Option<LastGoodWriter>,
    pub state: SourceState,
}
