//! Rules for Consul Connect.

use std::collections::BTreeSet;

use super::{Checker, each};
use crate::jobspec::SpecPath;
use crate::model::{Connect, Gateway, Service, TaskGroup};

/// Whether Nomad itself may add a task or port of this name to the group.
pub fn adds_name(group: &TaskGroup, name: &str) -> bool {
    let mut connects = group.services.iter().filter_map(|service| service.connect.as_ref());
    connects.any(|it| {
        name.starts_with("connect-")
            || it.sidecar_task.as_ref().is_some_and(|task| task.name == name)
    })
}

pub fn check_group(c: &mut Checker, group: &TaskGroup, at: &SpecPath) {
    let mut addresses = BTreeSet::new();
    for (service, service_at) in each(&group.services, at, "service") {
        let Some(it) = &service.connect else { continue };
        connect(c, it, service, group, &service_at);
        let Some(proxy) = it.sidecar_service.as_ref().and_then(|it| it.proxy.as_ref()) else {
            continue;
        };
        let at = service_at.attr("connect").attr("sidecar_service").attr("proxy");
        for (it, at) in each(&proxy.upstreams, &at, "upstreams") {
            c.present(&it.destination_name, &at, "destination_name");
            let address = (&it.local_bind_address, it.local_bind_port, &it.local_bind_socket_path);
            c.require(
                addresses.insert(address),
                &at,
                "local_bind_port",
                "is taken by another upstream",
            );
            let mode = it.mesh_gateway.as_ref().map_or("", |gateway| &gateway.mode);
            c.one_of(mode, &["", "local", "remote", "none"], &at.attr("mesh_gateway"), "mode");
        }
    }
}

fn connect(c: &mut Checker, it: &Connect, service: &Service, group: &TaskGroup, at: &SpecPath) {
    let forms = [it.native, it.sidecar_service.is_some(), it.gateway.is_some()];
    let has_one_form = forms.into_iter().filter(|&is_used| is_used).count() == 1;
    c.require(
        has_one_form,
        at,
        "connect",
        "needs exactly one of `native`, `sidecar_service` and `gateway`",
    );
    if it.native {
        c.require(!service.task_name.is_empty(), at, "task", "is required with native Connect");
        c.require(!service.port_label.is_empty(), at, "port", "is required with native Connect");
    }
    if it.sidecar_service.is_some() {
        let is_isolated =
            group.network_mode() == "bridge" || group.network_mode().starts_with("cni/");
        c.require(
            is_isolated && group.networks.len() == 1,
            at,
            "connect",
            "needs one group `network` in bridge or cni mode",
        );
        for (check, at) in each(&service.checks, at, "check") {
            let is_blind = check.check_type == "tcp" && check.port_label == service.port_label;
            c.require(!is_blind, &at, "type", "cannot be \"tcp\" behind a Connect sidecar");
        }
    }
    if let Some(own) = &it.gateway {
        c.require(group.networks.len() == 1, at, "connect", "needs one group `network`");
        gateway(c, own, &at.attr("connect").attr("gateway"));
    }
}

fn gateway(c: &mut Checker, it: &Gateway, at: &SpecPath) {
    let forms = [it.ingress.is_some(), it.terminating.is_some(), it.mesh.is_some()];
    let has_one_form = forms.into_iter().filter(|&is_used| is_used).count() == 1;
    c.ensure(
        has_one_form,
        at,
        "`gateway` needs exactly one of `ingress`, `terminating` and `mesh`",
    );
    if let Some(proxy) = &it.proxy {
        let types = ["", "STRICT_DNS", "LOGICAL_DNS"];
        c.one_of(
            &proxy.envoy_dns_discovery_type,
            &types,
            &at.attr("proxy"),
            "envoy_dns_discovery_type",
        );
    }
    if let Some(ingress) = &it.ingress {
        let at = &at.attr("ingress");
        c.require(!ingress.listeners.is_empty(), at, "listener", "is required");
        for (listener, at) in each(&ingress.listeners, at, "listener") {
            c.require(listener.port > 0, &at, "port", "is required");
            c.require(!listener.services.is_empty(), &at, "service", "is required");
            each(&listener.services, &at, "service")
                .for_each(|(it, at)| c.present(&it.name, &at, "name"));
        }
    }
    if let Some(terminating) = &it.terminating {
        let at = &at.attr("terminating");
        c.require(!terminating.services.is_empty(), at, "service", "is required");
        for (it, at) in each(&terminating.services, at, "service") {
            c.present(&it.name, &at, "name");
            c.require(
                it.cert_file.is_empty() == it.key_file.is_empty(),
                &at,
                "cert_file",
                "and `key_file` go together",
            );
            let needs_authority = !it.cert_file.is_empty() || !it.sni.is_empty();
            c.require(
                !needs_authority || !it.ca_file.is_empty(),
                &at,
                "ca_file",
                "is required with `cert_file` or `sni`",
            );
        }
    }
}
