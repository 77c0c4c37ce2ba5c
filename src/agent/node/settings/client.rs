//! Reads the `client` section, which describes what this node offers.

use std::collections::BTreeMap;

use super::agent::{HostNetwork, Settings};
use super::section::{Section, each_block, read_labelled};
use super::value::{
    ABSOLUTE_PATH, ANY_TEXT, CAPACITY, CIDR, COUNT, DURATION, FLAG, PERCENT, PORT, TEXT,
};
use crate::model::{HostVolume, Map};
use crate::spec::jobspec::Reader;

pub fn read(top: &mut Reader, settings: &mut Settings) {
    let mut client = Section::default();
    let (mut volumes, mut networks) = (BTreeMap::new(), BTreeMap::new());
    each_block(top, "client", |b| {
        client.read(b, "node_class", ANY_TEXT, &mut settings.node_class);
        client.read(b, "node_pool", TEXT, &mut settings.node_pool);
        client.read(b, "network_interface", TEXT, &mut settings.network_interface);
        client.read(b, "min_dynamic_port", PORT, &mut settings.min_dynamic_port);
        client.read(b, "max_dynamic_port", PORT, &mut settings.max_dynamic_port);
        client.read(b, "cpu_total_compute", CAPACITY, &mut settings.cpu_total_compute);
        client.read(b, "memory_total_mb", CAPACITY, &mut settings.memory_total_mb);
        client.read(b, "gc_max_allocs", COUNT, &mut settings.gc_max_allocs);
        client.read(b, "gc_interval", DURATION, &mut settings.gc_interval);
        client.read(b, "gc_disk_usage_threshold", PERCENT, &mut settings.gc_disk_usage_threshold);
        client.read(b, "gc_inode_usage_threshold", PERCENT, &mut settings.gc_inode_usage_threshold);
        client.read(b, "input_timeout", DURATION, &mut settings.input_timeout);
        read_meta(b, &mut settings.meta);
        read_labelled(b, "host_volume", &mut volumes, read_host_volume);
        read_labelled(b, "host_network", &mut networks, read_host_network);
    });

    // These checks come last, so that a misspelt name is reported before the gap that it leaves.
    if settings.min_dynamic_port > settings.max_dynamic_port {
        let message =
            format!("min_dynamic_port is above max_dynamic_port, {}", settings.max_dynamic_port);
        client.report_at(top, "min_dynamic_port", message);
    }
    for (name, (volume, section)) in volumes {
        if volume.path.is_empty() {
            section.report(top, "a host_volume needs a `path`");
        }
        settings.host_volumes.insert(name, volume);
    }
    for (name, (network, section)) in networks {
        if network.cidr.is_none() && network.interface.is_none() {
            section.report(top, "a host_network needs a `cidr` or an `interface`");
        }
        settings.host_networks.insert(name, network);
    }
}

/// Reads both `meta = { a = 1 }` and `meta { a = 1 }`. For a key in both, the later one wins.
fn read_meta(client: &mut Reader, meta: &mut BTreeMap<String, String>) {
    let object: Map<String> = client.get("meta");
    let mut parts = vec![(client.span_of("meta"), object)];
    parts.extend(client.blocks("meta", |b| (b.span_of(""), b.entries())).into_inner());
    parts.sort_by_key(|(span, _)| *span);
    meta.extend(parts.into_iter().flat_map(|(_, entries)| entries.into_inner()));
}

fn read_host_volume(b: &mut Reader) -> (HostVolume, Section) {
    let mut section = Section::default();
    let mut volume = HostVolume::default();
    section.read(b, "path", ABSOLUTE_PATH, &mut volume.path);
    section.read(b, "read_only", FLAG, &mut volume.read_only);
    section.read(b, "shared", FLAG, &mut volume.is_shared);
    (volume, section)
}

fn read_host_network(b: &mut Reader) -> (HostNetwork, Section) {
    let mut section = Section::default();
    let mut network = HostNetwork { interface: None, cidr: None };
    section.read(b, "cidr", CIDR, &mut network.cidr);
    section.read(b, "interface", TEXT, &mut network.interface);
    (network, section)
}
