//! Reads `resources`, for a task or a sidecar.

use super::network::network;
use super::placement::{affinity, constraint};
use crate::model::{Device, Numa, Resources};
use crate::spec::jobspec::Reader;

pub fn resources(b: &mut Reader) -> Resources {
    Resources {
        cpu: b.get("cpu"),
        cores: b.get("cores"),
        memory_mb: b.get("memory"),
        memory_max_mb: b.get("memory_max"),
        disk_mb: b.get("disk"),
        networks: b.blocks("network", network),
        devices: b.labelled("device", |b| Device {
            name: b.label(),
            count: b.get("count"),
            constraints: b.blocks("constraint", constraint),
            affinities: b.blocks("affinity", affinity),
        }),
        numa: b
            .block("numa", |b| Numa { affinity: b.get("affinity"), devices: b.get("devices") })
            .map(Box::new),
        secrets_mb: b.get("secrets"),
        iops: b.get("iops"),
    }
}
