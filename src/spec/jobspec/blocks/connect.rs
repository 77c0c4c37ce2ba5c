//! Reads `connect`, which describes Consul's sidecars and gateways.

use super::credentials::identity;
use super::resources::resources;
use super::storage::{logs, volume_mount};
use crate::model::{
    BindAddress, Connect, Expose, ExposePath, Gateway, GatewayProxy, GatewaySds, GatewayTls,
    HeaderChanges, IngressGateway, IngressListener, IngressService, LinkedService, MeshGateway,
    MeshGatewayMode, SidecarProxy, SidecarService, SidecarTask, TerminatingGateway,
    TransparentProxy, Upstream,
};
use crate::spec::jobspec::Reader;

pub fn connect(b: &mut Reader) -> Connect {
    Connect {
        native: b.get("native"),
        gateway: b.block("gateway", gateway),
        sidecar_service: b.block("sidecar_service", |b| SidecarService {
            tags: b.get("tags"),
            port: b.get("port"),
            proxy: b.block("proxy", sidecar_proxy),
            disable_default_tcp_check: b.get("disable_default_tcp_check"),
            meta: b.map("meta"),
        }),
        sidecar_task: b.block("sidecar_task", sidecar_task),
    }
}

fn sidecar_proxy(b: &mut Reader) -> SidecarProxy {
    SidecarProxy {
        local_service_address: b.get("local_service_address"),
        local_service_port: b.get("local_service_port"),
        expose: b.block("expose", |b| Expose {
            paths: b.blocks("path", |b| ExposePath {
                path: b.get("path"),
                protocol: b.get("protocol"),
                local_path_port: b.get("local_path_port"),
                listener_port: b.get("listener_port"),
            }),
            ..Expose::default()
        }),
        expose_config: None,
        upstreams: b.blocks("upstreams", upstream),
        transparent_proxy: b.block("transparent_proxy", |b| TransparentProxy {
            uid: b.get("uid"),
            outbound_port: b.get("outbound_port"),
            exclude_inbound_ports: b.get("exclude_inbound_ports"),
            exclude_outbound_ports: b.get("exclude_outbound_ports"),
            exclude_outbound_cidrs: b.get("exclude_outbound_cidrs"),
            exclude_uids: b.get("exclude_uids"),
            no_dns: b.get("no_dns"),
        }),
        config: b.config("config"),
    }
}

fn upstream(b: &mut Reader) -> Upstream {
    Upstream {
        destination_name: b.get("destination_name"),
        destination_namespace: b.get("destination_namespace"),
        destination_peer: b.get("destination_peer"),
        destination_partition: b.get("destination_partition"),
        destination_type: b.get("destination_type"),
        local_bind_port: b.get("local_bind_port"),
        datacenter: b.get("datacenter"),
        local_bind_address: b.get("local_bind_address"),
        local_bind_socket_path: b.get("local_bind_socket_path"),
        local_bind_socket_mode: b.get("local_bind_socket_mode"),
        mesh_gateway: b.block("mesh_gateway", |b| MeshGatewayMode { mode: b.get("mode") }),
        config: b.config("config"),
    }
}

fn sidecar_task(b: &mut Reader) -> SidecarTask {
    SidecarTask {
        name: b.get("name"),
        driver: b.get("driver"),
        user: b.get("user"),
        config: b.config("config"),
        env: b.map("env"),
        resources: b.block("resources", resources),
        meta: b.map("meta"),
        kill_timeout: b.get("kill_timeout"),
        log_config: b.block("logs", logs),
        shutdown_delay: b.get("shutdown_delay"),
        kill_signal: b.get("kill_signal"),
        volume_mounts: b.blocks("volume_mount", volume_mount),
        identities: b.blocks("identity", identity),
    }
}

fn gateway(b: &mut Reader) -> Gateway {
    Gateway {
        proxy: b.block("proxy", gateway_proxy),
        ingress: b.block("ingress", |b| IngressGateway {
            tls: b.block("tls", tls),
            listeners: b.blocks("listener", |b| IngressListener {
                port: b.get("port"),
                protocol: b.get("protocol"),
                services: b.blocks("service", ingress_service),
            }),
        }),
        terminating: b.block("terminating", |b| TerminatingGateway {
            services: b.blocks("service", |b| LinkedService {
                name: b.get("name"),
                ca_file: b.get("ca_file"),
                cert_file: b.get("cert_file"),
                key_file: b.get("key_file"),
                sni: b.get("sni"),
            }),
        }),
        mesh: b.block("mesh", |_| MeshGateway {}),
    }
}

fn gateway_proxy(b: &mut Reader) -> GatewayProxy {
    GatewayProxy {
        connect_timeout: b.get("connect_timeout"),
        envoy_gateway_bind_tagged_addresses: b.get("envoy_gateway_bind_tagged_addresses"),
        envoy_gateway_bind_addresses: b.by_label("envoy_gateway_bind_addresses", |b| BindAddress {
            name: b.label(),
            address: b.get("address"),
            port: b.get("port"),
        }),
        envoy_gateway_no_default_bind: b.get("envoy_gateway_no_default_bind"),
        envoy_dns_discovery_type: b.get("envoy_dns_discovery_type"),
        config: b.config("config"),
    }
}

fn ingress_service(b: &mut Reader) -> IngressService {
    IngressService {
        name: b.get("name"),
        hosts: b.get("hosts"),
        tls: b.block("tls", tls),
        request_headers: b.block("request_headers", header_changes),
        response_headers: b.block("response_headers", header_changes),
        max_connections: b.get("max_connections"),
        max_pending_requests: b.get("max_pending_requests"),
        max_concurrent_requests: b.get("max_concurrent_requests"),
    }
}

fn tls(b: &mut Reader) -> GatewayTls {
    GatewayTls {
        enabled: b.get("enabled"),
        tls_min_version: b.get("tls_min_version"),
        tls_max_version: b.get("tls_max_version"),
        cipher_suites: b.get("cipher_suites"),
        sds: b.block("sds", |b| GatewaySds {
            cluster_name: b.get("cluster_name"),
            cert_resource: b.get("cert_resource"),
        }),
    }
}

fn header_changes(b: &mut Reader) -> HeaderChanges {
    HeaderChanges { add: b.map("add"), set: b.map("set"), remove: b.get("remove") }
}
