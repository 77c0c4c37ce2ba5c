//! The node's fingerprint, which describes this machine to the scheduler.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::drivers::Drivers;
use super::machine::Machine;
use super::settings::Settings;
use super::store::Store;
use super::{external, ports};
use crate::model::{HostAccess, HostVolume, Node};

pub struct Fingerprint {
    pub machine: Machine,
    node: Mutex<Arc<Node>>,
    /// The description that the server has. The lock is held while registering, so that an older
    /// description cannot overtake a newer one.
    pub registered: tokio::sync::Mutex<Option<Arc<Node>>>,
    /// Ports that were assigned to one of this node's allocations, but that another program holds.
    port_conflicts: Mutex<BTreeSet<u16>>,
    stale: Notify,
}

impl Fingerprint {
    pub fn new(machine: Machine) -> Self {
        let (node, registered, port_conflicts) = Default::default();
        Self { machine, node, registered, port_conflicts, stale: Notify::new() }
    }

    pub fn node(&self) -> Arc<Node> {
        self.node.lock().clone()
    }

    pub fn set_node(&self, node: Arc<Node>) {
        *self.node.lock() = node;
    }

    pub fn mark_stale(&self) {
        self.stale.notify_one();
    }

    pub async fn until_stale(&self) {
        self.stale.notified().await;
    }

    pub fn record_port_conflict(&self, port: u16) {
        self.port_conflicts.lock().insert(port);
    }

    pub fn take_port_conflicts(&self) -> BTreeSet<u16> {
        std::mem::take(&mut *self.port_conflicts.lock())
    }
}

/// Takes a fingerprint. `own_ports` belong to this node's allocations, so they do not count as
/// foreign.
pub fn take(
    settings: &Settings,
    store: &Store,
    machine: &Machine,
    drivers: &Drivers,
    own_ports: &BTreeSet<u16>,
) -> Node {
    let volume = |volume: &HostVolume| {
        let metadata = std::fs::metadata(&volume.path);
        HostVolume {
            unavailable: metadata.as_ref().err().map(|error| format!("{}: {error}", volume.path)),
            // A socket or a device holds no group's data.
            is_shared: volume.is_shared || metadata.is_ok_and(|it| !it.is_dir() && !it.is_file()),
            ..volume.clone()
        }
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
    let host_access = [
        ("raw_exec", HostAccess::RawExec, settings.raw_exec_enabled),
        ("exec", HostAccess::Privileges, settings.exec_allow_privileged),
        ("docker", HostAccess::Privileges, settings.docker.allow_privileged),
        ("docker", HostAccess::HostPaths, settings.docker.allow_host_paths),
        ("podman", HostAccess::Privileges, settings.podman.allow_privileged),
        ("podman", HostAccess::HostPaths, settings.podman.allow_host_paths),
    ];
    for (driver, access, setting) in host_access {
        node.attributes.extend(setting.map(|it| (access.attribute(driver), it.to_string())));
    }
    external::describe(&settings.external, &mut node);

    // This is the disk's size and not its free space, which changes all the time and would count
    // this node's tasks twice.
    let allocs = store.data_dir.join("alloc");
    let disk =
        allocs.ancestors().chain([".".as_ref()]).find_map(|path| rustix::fs::statvfs(path).ok());
    let disk_bytes = disk.map_or(0, |disk| disk.f_blocks * disk.f_frsize);
    node.capacity.disk_mb = disk_bytes >> 20;
    node.attributes.insert("unique.storage.bytestotal".into(), disk_bytes.to_string());
    node.capacity.foreign_ports = &ports::in_use(&node.capacity) - own_ports;
    node
}
