//! The node runs the allocations that the server assigns to this machine.
//!
//! `assignments` starts a `runner` for each allocation, and the runner carries out what `lifecycle`
//! decides. Reporting, registering the node and deleting files are separate background loops, so
//! that a task never waits for them in order to start. They all share one `Context`.

mod assignments;
mod clock;
mod context;
mod damage;
pub mod dns;
mod dns_upkeep;
mod downloads;
pub mod driver;
mod drivers;
mod engine_monitor;
mod environment;
mod error;
mod external;
mod fingerprint;
mod folders;
mod gc;
mod inputs;
mod kernel_limits;
mod launch;
pub mod lifecycle;
mod lost;
mod machine;
mod message;
mod migration;
mod outbox;
mod pacer;
pub mod plan;
mod ports;
mod prefetch;
mod probe;
mod registration;
mod remove_tree;
mod reports;
mod retry;
mod routes;
mod run_handle;
mod runner;
mod services;
mod settings;
mod start_queue;
mod sticky;
mod store;
pub mod supervise;
mod threads;
mod tracked;
mod upstream;
mod volume_binds;
mod volume_sync;
mod volumes;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use error::{Damage, StartError};
pub use settings::{Settings, SettingsError};
pub use upstream::{Upstream, UpstreamError};

use crate::api::Assignment;
use crate::model::{ClientStatus, Node, NodeId};
use context::Context;

/// Calls of `Handle::refresh` that are closer together than this share one fingerprint.
const REFRESH_BURST: Duration = Duration::from_millis(50);
/// The node renders at most 200 changes of services a second, however many templates list them.
const SERVICE_LOOKUP_INTERVAL: Duration = Duration::from_millis(5);
/// A node that has been started.
pub struct Handle {
    context: Arc<Context>,
    last_refresh: tokio::sync::Mutex<Option<Instant>>,
}

/// Starts the node, and returns once it is registered. Stored tasks are adopted only when the first
/// assignment arrives, so that nothing which the server has ended is started again.
pub async fn start(
    data_dir: &Path,
    settings: Settings,
    upstream: Arc<dyn Upstream>,
) -> Result<Handle, StartError> {
    let store = store::Store::create(data_dir)?;
    let records = store.load()?;
    let labels = sticky::read_labels(&store)?;
    let drivers = drivers::Drivers::new(&settings, store.owner());
    let damaged = damage::find(&store, &drivers, &records);
    if !damaged.is_empty() {
        return Err(StartError::Damaged(damaged));
    }
    for (alloc, label) in &labels {
        // One of its two files may be lost. If the disk is full, the other one has to do.
        let _ = sticky::write_label(&store, alloc, label);
    }
    let machine = machine::Machine::read(&settings)?;
    drivers.probe_all().await;
    let has_tasks = records.values().any(|record| !record.lifecycle.has_ended());
    let dns = dns::TaskDns::open(&store.data_dir, &store.node_id, settings.dns.clone(), has_tasks);
    let listeners = dns.bind_for_host().map_err(StartError::Network)?;
    let context = Arc::new(Context {
        starts: start_queue::StartQueue::new(machine.capacity.cores.len()),
        fingerprint: fingerprint::Fingerprint::new(machine),
        allocations: Mutex::new(assignments::track_stored(&records)),
        assignment: watch::Sender::new(None),
        outbox: outbox::Outbox::default(),
        volumes: volumes::VolumeStore::new(&store.data_dir),
        dns,
        downloads: Arc::default(),
        external: external::ExternalClients::new(&settings.external),
        consul_registry: services::ConsulRegistry::new(settings.external.consul.is_some()),
        service_lookups: pacer::Pacer::new(SERVICE_LOOKUP_INTERVAL),
        sweep_due: Notify::new(),
        stopping: CancellationToken::new(),
        background: TaskTracker::new(),
        runtime: threads::RUNTIME.handle(),
        settings,
        store,
        upstream,
        drivers,
    });
    registration::refresh(&context).await.map_err(StartError::Register)?;

    context.spawn(assignments::follow(context.clone(), records, labels));
    context.spawn(reports::deliver(context.clone()));
    context.spawn(volume_sync::keep_in_sync(context.clone()));
    context.spawn(dns_upkeep::run(context.clone(), listeners));
    context.spawn(registration::keep_fresh(context.clone()));
    context.spawn(services::keep_consul_in_sync(context.clone()));
    context.spawn(inputs::renew_agent_token(context.clone()));
    context.spawn(gc::delete_dropped(context.clone()));
    context.spawn(gc::relieve_disk_pressure(context.clone()));
    for engine in context.drivers.engines() {
        context.spawn(engine_monitor::run(context.clone(), engine.clone()));
    }
    Ok(Handle { context, last_refresh: Default::default() })
}

/// Returns the node's id, and creates one if the data folder has none.
pub fn id(data_dir: &Path) -> Result<NodeId, StartError> {
    Ok(store::Store::create(data_dir)?.node_id)
}

/// Reads the node's id, if it has one, and whether any allocation has files here. This writes
/// nothing.
pub fn inspect(data_dir: &Path) -> (Option<NodeId>, bool) {
    let store = store::Store::inspect(data_dir);
    let has_allocations = !store.allocations().is_empty();
    (Some(store.node_id).filter(|id| **id != uuid::Uuid::nil().to_string()), has_allocations)
}

/// The state's index when the newest of the allocations that have not ended here was placed.
pub fn newest_placement(data_dir: &Path) -> u64 {
    let records = store::Store::inspect(data_dir).load().unwrap_or_default();
    let live = records.values().filter(|record| !record.lifecycle.has_ended());
    live.map(|record| record.create_index).max().unwrap_or(0)
}

/// Replaces the node's id, unless a newer trueup wrote it.
pub fn restore_id(data_dir: &Path, id: &NodeId) -> Result<(), StartError> {
    store::Store::restore_id(data_dir, id)
}

/// Gives up the allocations whose damaged files keep the node from starting, and returns those
/// files. It touches no task: the next agent ends them, and reports them as lost.
pub fn repair(data_dir: &Path) -> Result<Vec<Damage>, StartError> {
    let store = store::Store::create(data_dir)?;
    let drivers = drivers::Drivers::new(&Settings::default(), store.owner());
    sticky::read_labels(&store)?;
    let damaged = damage::find(&store, &drivers, &store.load()?);
    damaged.iter().try_for_each(|it| damage::give_up(&store, &it.alloc))?;
    Ok(damaged)
}

/// The machine's address on its default network.
pub fn default_address(settings: &Settings) -> Result<String, StartError> {
    Ok(machine::Machine::read(settings)?.capacity.networks.remove("default").unwrap_or_default())
}

/// Describes the node as it would register. This writes nothing, and leaves out whatever cannot be
/// read.
pub async fn describe(data_dir: &Path, settings: &Settings) -> Node {
    let store = store::Store::inspect(data_dir);
    let drivers = drivers::Drivers::new(settings, store.owner());
    drivers.probe_all().await;
    let machine = machine::Machine::read_best_effort(settings);
    let records = store.load().unwrap_or_default();
    let live = records.values().filter(|record| !record.lifecycle.has_ended());
    let own_ports = live.flat_map(|record| record.ports.clone()).collect();
    fingerprint::take(settings, &store, &machine, &drivers, &own_ports)
}

impl Handle {
    /// A slot's sticky data on this node, as a tar stream.
    pub async fn sticky_data(
        &self,
        slot: crate::api::SlotName,
    ) -> Result<axum::body::Body, String> {
        migration::send(&self.context, slot).await
    }

    pub fn routes(&self) -> axum::Router {
        routes::router(self.context.clone())
    }

    /// Fingerprints the machine, and registers the node again if it has changed. A burst of calls,
    /// such as planning many jobs causes, shares one fingerprint.
    pub async fn refresh(&self) {
        let mut last = self.last_refresh.lock().await;
        if last.is_some_and(|last| last.elapsed() < REFRESH_BURST) {
            return;
        }
        self.context.drivers.probe_absent_engines().await;
        if let Err(error) = registration::refresh(&self.context).await {
            tracing::warn!("cannot register the node: {error}");
        }
        *last = Some(Instant::now());
    }

    /// The names of the allocations that have not ended.
    pub fn unended(&self) -> Vec<String> {
        let allocations = self.context.allocations.lock();
        let unended = allocations.iter().filter(|(_, tracked)| !tracked.has_ended());
        unended
            .map(|(id, it)| it.assigned().map_or(id.to_string(), |it| it.alloc.name.clone()))
            .collect()
    }

    /// Returns once the servers have heard what has become of the allocations that they took to be
    /// running here. Those may have ended while no agent ran, as they do in a reboot.
    pub async fn until_reported(&self) {
        let Context { assignment, outbox, .. } = &*self.context;
        let first =
            assignment.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let allocs = first.iter().flat_map(|it| &it.allocations).map(|it| &it.alloc);
        for alloc in allocs.filter(|it| it.client_status == ClientStatus::Running) {
            let Some(tracked) = self.context.tracked(&alloc.id) else { continue };
            // An end is posted just after it has been marked.
            if tracked.checked.run_until_cancelled(tracked.ended()).await.is_some() {
                outbox.post_again(&alloc.id);
            }
            outbox.until_delivered(&alloc.id).await;
        }
    }

    /// Returns once the node has an assignment with nothing to run, and every allocation has ended.
    pub async fn until_idle(&self) {
        let is_idle = |it: &Option<Arc<Assignment>>| {
            it.as_ref().is_some_and(|it| it.allocations.iter().all(|it| !it.alloc.is_live()))
        };
        let _ = self.context.assignment.subscribe().wait_for(is_idle).await;
        let all: Vec<_> = self.context.allocations.lock().values().cloned().collect();
        for tracked in all {
            tracked.ended().await;
        }
    }

    /// Stops the node's background work. Its tasks keep running.
    pub async fn shutdown(&self) {
        self.context.stopping.cancel();
        self.context.background.close();
        self.context.background.wait().await;
        if self.unended().is_empty() {
            self.context.dns.close().await;
        }
    }
}
