//! The state that the node's runners, background loops and routes share.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::dns::TaskDns;
use super::downloads::Downloads;
use super::drivers::Drivers;
use super::external::ExternalClients;
use super::fingerprint::Fingerprint;
use super::outbox::Outbox;
use super::pacer::Pacer;
use super::services::ConsulRegistry;
use super::settings::Settings;
use super::start_queue::StartQueue;
use super::store::Store;
use super::tracked::TrackedAlloc;
use super::upstream::Upstream;
use super::volumes::VolumeStore;
use crate::api::Assignment;
use crate::model::AllocId;

pub struct Context {
    pub settings: Settings,
    pub store: Store,
    pub volumes: VolumeStore,
    pub dns: TaskDns,
    pub upstream: Arc<dyn Upstream>,
    pub drivers: Drivers,
    pub fingerprint: Fingerprint,
    /// Every allocation that the server lists, and the dropped ones that are still ending.
    pub allocations: Mutex<BTreeMap<AllocId, Arc<TrackedAlloc>>>,
    /// The newest assignment, or `None` until the server has sent the first.
    pub assignment: watch::Sender<Option<Arc<Assignment>>>,
    pub starts: StartQueue,
    pub outbox: Outbox,
    pub downloads: Arc<Downloads>,
    pub external: ExternalClients,
    pub consul_registry: ConsulRegistry,
    /// Paces the templates that list services, so that a burst of changes is rendered only once.
    pub service_lookups: Pacer,
    /// Wakes the loop that deletes the files of dropped allocations.
    pub sweep_due: Notify,
    /// Cancelled when the node shuts down.
    pub stopping: CancellationToken,
    /// The Tokio tasks that a shutdown waits for.
    pub background: TaskTracker,
    /// Runs those tasks, and whatever they spawn.
    pub runtime: Handle,
}

impl Context {
    pub fn tracked(&self, id: &AllocId) -> Option<Arc<TrackedAlloc>> {
        self.allocations.lock().get(id).cloned()
    }

    /// Runs `work` in the background until it is done or the node shuts down.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.stopping.clone().run_until_cancelled_owned(work);
        self.background.spawn_on(work, &self.runtime);
    }
}
