//! Reads `network` and its ports.

use crate::model::{Cni, Dns, Network, Port};
use crate::spec::jobspec::Reader;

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
        dns: b
            .block("dns", |b| Dns {
                servers: b.get("servers"),
                searches: b.get("searches"),
                options: b.get("options"),
            })
            .map(Box::new),
        reserved_ports,
        dynamic_ports: dynamic.into_iter().collect(),
        hostname: b.get("hostname"),
        mbits: b.get("mbits"),
        cni: b.block("cni", |b| Cni { args: b.get("args") }).map(Box::new),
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
