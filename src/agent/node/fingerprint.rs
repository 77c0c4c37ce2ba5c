//! The node's description for the scheduler, kept up to date.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::drivers::Drivers;
use super::machine::Machine;
use super::store::Store;
use super::{Backoff, Context, Settings, UpstreamError, ports};
use crate::model::{HostVolume, Node};

/// Other programs' ports and the folders of volumes change without an event that we could wait for.
const RESCAN: Duration = Duration::from_secs(10);

pub struct Fingerprint {
    machine: Machine,
    node: Mutex<Arc<Node>>,
    /// What the server has. Held while registering, so that an older description cannot overtake.
    registered: tokio::sync::Mutex<Option<Arc<Node>>>,
    /// Given to one of our allocations, and yet found in other hands.
    clashes: Mutex<BTreeSet<u16>>,
    stale: Notify,
}

impl Fingerprint {
    pub fn new(machine: Machine) -> Self {
        let (node, registered, clashes) = Default::default();
        Self { machine, node, registered, clashes, stale: Notify::new() }
    }

    pub fn node(&self) -> Arc<Node> {
        self.node.lock().clone()
    }

    pub fn mark_stale(&self) {
        self.stale.notify_one();
    }

    pub fn note_foreign(&self, port: u16) {
        self.clashes.lock().insert(port);
    }
}

pub async fn keep_fresh(context: Arc<Context>) {
    loop {
        let _ = tokio::time::timeout(RESCAN, context.fingerprint.stale.notified()).await;
        let mut backoff = Backoff::new();
        while let Err(error) = refresh(&context).await {
            tracing::warn!("cannot register the node: {error}");
            backoff.pause().await;
        }
    }
}

pub async fn refresh(context: &Arc<Context>) -> Result<(), UpstreamError> {
    let mut registered = context.fingerprint.registered.lock().await;
    let own = context.clone();
    let node = Arc::new(tokio::task::spawn_blocking(move || look(&own)).await?);
    *context.fingerprint.node.lock() = node.clone();
    if registered.as_ref() != Some(&node) {
        context.upstream.register(Node::clone(&node)).await?;
        *registered = Some(node);
    }
    Ok(())
}

fn look(context: &Context) -> Node {
    let clashes = std::mem::take(&mut *context.fingerprint.clashes.lock());
    let own_ports = || {
        let allocations = context.allocations.lock();
        let live = allocations.values().filter(|tracked| !tracked.has_ended());
        live.flat_map(|tracked| tracked.ports.clone())
            .filter(|port| !clashes.contains(port))
            .collect()
    };
    let Context { settings, store, drivers, fingerprint, .. } = context;
    let mut node = take(settings, store, &fingerprint.machine, drivers, &own_ports());
    // An allocation may have begun to listen in the meantime.
    node.capacity.foreign_ports = &node.capacity.foreign_ports - &own_ports();
    node
}

pub fn take(
    settings: &Settings,
    store: &Store,
    machine: &Machine,
    drivers: &Drivers,
    own_ports: &BTreeSet<u16>,
) -> Node {
    let volume = |volume: &HostVolume| HostVolume {
        unavailable: std::fs::metadata(&volume.path)
            .err()
            .map(|error| format!("{}: {error}", volume.path)),
        ..volume.clone()
    };
    let mut node = Node {
        id: store.node_id.clone(),
        name: settings.name.clone().unwrap_or_else(|| machine.hostname.clone()),
        datacenter: settings.datacenter.clone(),
        node_class: settings.node_class.clone(),
        node_pool: settings.node_pool.clone(),
        meta: settings.meta.clone(),
        host_volumes: settings
            .host_volumes
            .iter()
            .map(|(name, it)| (name.clone(), volume(it)))
            .collect(),
        attributes: machine.attributes.clone(),
        capacity: machine.capacity.clone(),
        ..Node::default()
    };
    drivers.describe(&mut node);
    super::peer::describe(&settings.peers, &mut node);

    // The size, not what is free: that changes all the time, and counts our own tasks twice.
    let allocs = store.data_dir.join("alloc");
    let disk =
        allocs.ancestors().chain([".".as_ref()]).find_map(|path| rustix::fs::statvfs(path).ok());
    let disk_bytes = disk.map_or(0, |disk| disk.f_blocks * disk.f_frsize);
    node.capacity.disk_mb = disk_bytes >> 20;
    node.attributes.insert("unique.storage.bytestotal".into(), disk_bytes.to_string());
    node.capacity.foreign_ports = &ports::taken(&node.capacity) - own_ports;
    node
}
