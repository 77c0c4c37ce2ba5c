//! `group`, and the blocks that belong to it.

use super::{Inherited, affinity, constraint, service, spread, task};
use crate::model::{
    Cni, Consul, Disconnect, Dns, EphemeralDisk, Map, MigrateStrategy, MountOptions, Network, Port,
    ReschedulePolicy, RestartPolicy, Scaling, TaskGroup, UpdateStrategy, Vault, Volume,
};
use crate::spec::jobspec::Reader;

pub fn group(b: &mut Reader) -> TaskGroup {
    let mut tasks = b.labelled("task", task::task);
    let inherited = Inherited { vault: vault(b), secrets: b.labelled("secret", task::secret) };
    inherited.pass_to(tasks.iter_mut(), b);
    TaskGroup {
        name: b.label(),
        count: b.get("count"),
        constraints: b.blocks("constraint", constraint),
        affinities: b.blocks("affinity", affinity),
        tasks,
        spreads: b.blocks("spread", spread),
        volumes: by_label(b, "volume", volume),
        restart_policy: b.block("restart", restart),
        disconnect: b.block("disconnect", |b| Disconnect {
            lost_after: b.get("lost_after"),
            stop_on_client_after: b.get("stop_on_client_after"),
            replace: b.get("replace"),
            reconcile: b.get("reconcile"),
        }),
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
        services: b.blocks("service", service::service),
        shutdown_delay: b.get("shutdown_delay"),
        stop_after_client_disconnect: b.get("stop_after_client_disconnect"),
        max_client_disconnect: b.get("max_client_disconnect"),
        scaling: b.block("scaling", |b| scaling(b, "horizontal")),
        consul: b.block("consul", consul),
        prevent_reschedule_on_lost: b.get("prevent_reschedule_on_lost"),
        max_run_duration: b.get("max_run_duration"),
    }
}

/// In a group, and only there, Nomad takes the last of several and passes over unknown names.
fn vault(b: &mut Reader) -> Option<Vault> {
    let mut all = b.blocks("vault", |b| {
        b.only_warn_of_unknown_names();
        task::vault(b)
    });
    if all.len() > 1 {
        b.report(
            b.evaluator.warning(b.span_of("vault"), "this `vault` block overrides an earlier one"),
        );
    }
    all.pop()
}

/// Labelled blocks as a map, in which the last of a label wins.
pub fn by_label<T>(b: &mut Reader, name: &'static str, read: fn(&mut Reader) -> T) -> Map<T> {
    let mut map = Map::default();
    b.labelled(name, |b| {
        if map.insert(b.label(), read(b)).is_some() {
            let message = format!("this overrides an earlier {name} `{}`", b.label());
            b.report(b.evaluator.warning(b.place.head, message));
        }
    });
    map
}

fn volume(b: &mut Reader) -> Volume {
    Volume {
        name: b.label(),
        volume_type: b.get("type"),
        source: b.get("source"),
        read_only: b.get("read_only"),
        sticky: b.get("sticky"),
        access_mode: b.get("access_mode"),
        attachment_mode: b.get("attachment_mode"),
        mount_options: b.block("mount_options", |b| MountOptions {
            fs_type: b.get("fs_type"),
            mount_flags: b.get("mount_flags"),
        }),
        per_alloc: b.get("per_alloc"),
    }
}

pub fn network(b: &mut Reader) -> Network {
    let mut reserved_ports = b.labelled("reserved_ports", port);
    let (fixed, dynamic): (Vec<_>, _) =
        b.labelled("port", port).into_inner().into_iter().partition(|it| it.value > 0);
    reserved_ports.extend(fixed);
    Network {
        mode: b.get("mode"),
        device: b.get("device"),
        cidr: b.get("cidr"),
        ip: b.get("ip"),
        dns: b.block("dns", |b| Dns {
            servers: b.get("servers"),
            searches: b.get("searches"),
            options: b.get("options"),
        }),
        reserved_ports,
        dynamic_ports: dynamic.into_iter().collect(),
        hostname: b.get("hostname"),
        mbits: b.get("mbits"),
        cni: b.block("cni", |b| Cni { args: b.get("args") }),
    }
}

fn port(b: &mut Reader) -> Port {
    Port {
        label: b.label(),
        value: b.get("static"),
        to: b.get("to"),
        host_network: b.get("host_network"),
        ignore_collision: b.get("ignore_collision"),
    }
}

pub fn scaling(b: &mut Reader, default_type: &str) -> Scaling {
    let written_type = Some(b.get::<String>("type")).filter(|it| !it.is_empty());
    Scaling {
        min: b.get("min"),
        max: if default_type == "horizontal" { b.required("max") } else { b.get("max") },
        policy: b.config("policy"),
        enabled: b.get("enabled"),
        scaling_type: written_type.unwrap_or_else(|| default_type.into()),
        ..Scaling::default()
    }
}

pub fn consul(b: &mut Reader) -> Consul {
    Consul {
        namespace: b.get("namespace"),
        cluster: b.get("cluster"),
        partition: b.get("partition"),
    }
}

pub fn update(b: &mut Reader) -> UpdateStrategy {
    UpdateStrategy {
        stagger: b.get("stagger"),
        max_parallel: b.get("max_parallel"),
        health_check: b.get("health_check"),
        min_healthy_time: b.get("min_healthy_time"),
        healthy_deadline: b.get("healthy_deadline"),
        progress_deadline: b.get("progress_deadline"),
        canary: b.get("canary"),
        auto_revert: b.get("auto_revert"),
        auto_promote: b.get("auto_promote"),
    }
}

pub fn restart(b: &mut Reader) -> RestartPolicy {
    RestartPolicy {
        interval: b.get("interval"),
        attempts: b.get("attempts"),
        delay: b.get("delay"),
        mode: b.get("mode"),
        render_templates: b.get("render_templates"),
    }
}

pub fn reschedule(b: &mut Reader) -> ReschedulePolicy {
    ReschedulePolicy {
        attempts: b.get("attempts"),
        interval: b.get("interval"),
        delay: b.get("delay"),
        delay_function: b.get("delay_function"),
        max_delay: b.get("max_delay"),
        unlimited: b.get("unlimited"),
    }
}

pub fn migrate(b: &mut Reader) -> MigrateStrategy {
    MigrateStrategy {
        max_parallel: b.get("max_parallel"),
        health_check: b.get("health_check"),
        min_healthy_time: b.get("min_healthy_time"),
        healthy_deadline: b.get("healthy_deadline"),
    }
}
