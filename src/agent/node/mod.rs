//! The node: from "these allocations are assigned to this machine" to running tasks.
//!
//! `assignments` gives each allocation a `runner`, which performs what `lifecycle` decides.
//! Reporting, fingerprinting and deleting files run beside them, and no start waits for any of it.

mod assignments;
pub mod driver;
mod drivers;
mod environment;
mod fingerprint;
mod folders;
mod inputs;
mod launch;
pub mod lifecycle;
mod machine;
mod peer;
mod ports;
mod probe;
mod reports;
mod routes;
mod runner;
mod running;
mod services;
mod settings;
mod store;
pub mod supervise;
mod sweep;
mod tracked;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use settings::{Settings, SettingsError};
pub use store::StartError;

use crate::api::{AllocReport, Assignment, Lookup, LookupReply};
use crate::model::{AllocId, Node, NodeId};

const REFRESH_BURST: Duration = Duration::from_millis(50);

pub type UpstreamError = Box<dyn std::error::Error + Send + Sync>;

/// The server, as a node sees it. The node repeats a call that fails.
#[async_trait]
pub trait Upstream: Send + Sync + 'static {
    /// Called again whenever the description changes.
    async fn register(&self, node: Node) -> Result<(), UpstreamError>;
    /// Waits for an assignment with a higher index.
    async fn assignment(&self, after_index: u64) -> Assignment;
    async fn report(&self, reports: Vec<AllocReport>) -> Result<(), UpstreamError>;
    /// May wait for up to a minute. Each task with live templates has one such call open.
    async fn look_up(&self, lookup: Lookup) -> Result<LookupReply, UpstreamError>;
    /// Asks the server to drop these ended allocations, because the disk is filling up.
    async fn collect(&self, allocations: Vec<AllocId>) -> Result<(), UpstreamError>;
}

/// What the node's parts share.
struct Context {
    settings: Settings,
    store: store::Store,
    upstream: Arc<dyn Upstream>,
    drivers: drivers::Drivers,
    fingerprint: fingerprint::Fingerprint,
    /// Every allocation that the server lists, and those that it dropped and that are still ending.
    allocations: Mutex<BTreeMap<AllocId, Arc<tracked::Tracked>>>,
    /// `None` until the server has been heard.
    assignment: watch::Sender<Option<Arc<Assignment>>>,
    outbox: reports::Outbox,
    downloads: Arc<running::Downloads>,
    peers: peer::Peers,
    registry: services::Registry,
    sweep_due: Notify,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Context {
    fn tracked(&self, id: &AllocId) -> Option<Arc<tracked::Tracked>> {
        self.allocations.lock().get(id).cloned()
    }

    /// Runs until it is done or the node shuts down.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }
}

pub struct Handle {
    context: Arc<Context>,
    last_refresh: tokio::sync::Mutex<Option<Instant>>,
}

/// Returns once the node is registered. Tasks are adopted when the first assignment arrives, so
/// that nothing which the server has ended is started again.
pub async fn start(
    data_dir: &Path,
    settings: Settings,
    upstream: Arc<dyn Upstream>,
) -> Result<Handle, StartError> {
    let store = store::Store::create(data_dir)?;
    let records = store.load()?;
    let drivers = drivers::Drivers::new(&settings, store.owner());
    let machine = machine::Machine::read(&settings)?;
    drivers.probe_all().await;
    let context = Arc::new(Context {
        fingerprint: fingerprint::Fingerprint::new(machine),
        allocations: Mutex::new(assignments::track_stored(&records)),
        assignment: watch::Sender::new(None),
        outbox: reports::Outbox::default(),
        downloads: Arc::default(),
        peers: peer::Peers::new(&settings.peers),
        registry: services::Registry::default(),
        sweep_due: Notify::new(),
        stopping: CancellationToken::new(),
        tasks: TaskTracker::new(),
        settings,
        store,
        upstream,
        drivers,
    });
    fingerprint::refresh(&context).await.map_err(StartError::Register)?;

    context.spawn(assignments::follow(context.clone(), records));
    context.spawn(reports::deliver(context.clone()));
    context.spawn(fingerprint::keep_fresh(context.clone()));
    context.spawn(services::keep_consul_in_step(context.clone()));
    context.spawn(inputs::keep_own_token_valid(context.clone()));
    context.spawn(sweep::delete_dropped(context.clone()));
    context.spawn(sweep::relieve_pressure(context.clone()));
    for engine in context.drivers.engines() {
        context.spawn(drivers::tend(context.clone(), engine.clone()));
    }
    Ok(Handle { context, last_refresh: Default::default() })
}

/// Made when it is first needed.
pub fn id(data_dir: &Path) -> Result<NodeId, StartError> {
    Ok(store::Store::create(data_dir)?.node_id)
}

/// The machine's address on its default network.
pub fn default_address(settings: &Settings) -> Result<String, StartError> {
    Ok(machine::Machine::read(settings)?.capacity.networks.remove("default").unwrap_or_default())
}

/// The node as it would register. Nothing is written, and what cannot be read is left out.
pub async fn describe(data_dir: &Path, settings: &Settings) -> Node {
    let store = store::Store::inspect(data_dir);
    let drivers = drivers::Drivers::new(settings, store.owner());
    drivers.probe_all().await;
    let machine = machine::Machine::read_what_there_is(settings);
    let records = store.load().unwrap_or_default();
    let live = records.values().filter(|record| !record.life.has_ended());
    let own_ports = live.flat_map(|record| record.ports.clone()).collect();
    fingerprint::take(settings, &store, &machine, &drivers, &own_ports)
}

impl Handle {
    pub fn routes(&self) -> axum::Router {
        routes::router(self.context.clone())
    }

    /// Looks at the machine now, and registers it again if it has changed. A burst of calls, as
    /// from planning many jobs, shares one look.
    pub async fn refresh(&self) {
        let mut last = self.last_refresh.lock().await;
        if last.is_some_and(|last| last.elapsed() < REFRESH_BURST) {
            return;
        }
        self.context.drivers.look_for_absent_engines().await;
        if let Err(error) = fingerprint::refresh(&self.context).await {
            tracing::warn!("cannot register the node: {error}");
        }
        *last = Some(Instant::now());
    }

    /// Returns once the node has an empty assignment, and every allocation has ended.
    pub async fn until_idle(&self) {
        let is_empty =
            |it: &Option<Arc<Assignment>>| it.as_ref().is_some_and(|it| it.allocations.is_empty());
        let _ = self.context.assignment.subscribe().wait_for(is_empty).await;
        let all: Vec<_> = self.context.allocations.lock().values().cloned().collect();
        for tracked in all {
            tracked.ended().await;
        }
    }

    /// Tasks keep running.
    pub async fn shutdown(&self) {
        self.context.stopping.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

/// Pauses between attempts at something that has no event to wait for.
struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(5);

    fn new() -> Self {
        Self(Self::FIRST)
    }

    async fn pause(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = Self::LONGEST.min(self.0 * 2);
    }
}
