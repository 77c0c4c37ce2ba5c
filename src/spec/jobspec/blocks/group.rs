//! Reads `group`.

use super::credentials::{Inherited, consul, group_vault, secret};
use super::network::network;
use super::placement::{affinity, constraint, spread};
use super::policy::{migrate, reschedule, restart, update};
use super::scaling::group_scaling;
use super::service::service;
use super::storage::volume;
use super::task::task;
use crate::model::{Disconnect, EphemeralDisk, TaskGroup};
use crate::spec::jobspec::Reader;

pub fn group(b: &mut Reader) -> TaskGroup {
    let mut tasks = b.labelled("task", task);
    let inherited = Inherited { vault: group_vault(b), secrets: b.labelled("secret", secret) };
    inherited.pass_to(tasks.iter_mut(), b);
    TaskGroup {
        name: b.label(),
        count: b.get("count"),
        constraints: b.blocks("constraint", constraint),
        affinities: b.blocks("affinity", affinity),
        tasks,
        spreads: b.blocks("spread", spread),
        volumes: b.by_label("volume", volume),
        restart_policy: b.block("restart", restart),
        disconnect: b
            .block("disconnect", |b| Disconnect {
                lost_after: b.get("lost_after"),
                stop_on_client_after: b.get("stop_on_client_after"),
                replace: b.get("replace"),
                reconcile: b.get("reconcile"),
            })
            .map(Box::new),
        reschedule_policy: b.block("reschedule", reschedule),
        ephemeral_disk: b.block("ephemeral_disk", |b| EphemeralDisk {
            sticky: b.get("sticky"),
            migrate: b.get("migrate"),
            size_mb: b.get("size"),
        }),
        update: b.block("update", update),
        migrate: b.block("migrate", migrate),
        networks: b.blocks("network", network),
        meta: b.map_or_attribute("meta"),
        services: b.blocks("service", service),
        shutdown_delay: b.get("shutdown_delay"),
        stop_after_client_disconnect: b.get("stop_after_client_disconnect"),
        max_client_disconnect: b.get("max_client_disconnect"),
        scaling: b.block("scaling", group_scaling).map(Box::new),
        consul: b.block("consul", consul).map(Box::new),
        prevent_reschedule_on_lost: b.get("prevent_reschedule_on_lost"),
        max_run_duration: b.get("max_run_duration"),
    }
}
