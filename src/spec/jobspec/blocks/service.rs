//! Reads `service` and `check`.

use super::connect::connect;
use super::credentials::identity;
use crate::model::{CheckRestart, Service, ServiceCheck, ServiceWeights};
use crate::spec::jobspec::Reader;

pub fn service(b: &mut Reader) -> Service {
    Service {
        name: b.get("name"),
        tags: b.get("tags"),
        canary_tags: b.get("canary_tags"),
        enable_tag_override: b.get("enable_tag_override"),
        port_label: b.get("port"),
        address_mode: b.get("address_mode"),
        address: b.get("address"),
        checks: b.blocks("check", check),
        check_restart: b.block("check_restart", check_restart),
        connect: b.block("connect", connect).map(Box::new),
        meta: b.map("meta"),
        canary_meta: b.map("canary_meta"),
        tagged_addresses: b.map("tagged_addresses"),
        task_name: b.get("task"),
        on_update: b.get("on_update"),
        identity: b.block("identity", identity).map(Box::new),
        weights: b.block("weights", |b| ServiceWeights {
            passing: b.get("passing"),
            warning: b.get("warning"),
        }),
        provider: b.get("provider"),
        cluster: b.get("cluster"),
        kind: b.get("kind"),
    }
}

fn check(b: &mut Reader) -> ServiceCheck {
    ServiceCheck {
        name: b.get("name"),
        check_type: b.get("type"),
        command: b.get("command"),
        args: b.get("args"),
        path: b.get("path"),
        protocol: b.get("protocol"),
        port_label: b.get("port"),
        expose: b.get("expose"),
        address_mode: b.get("address_mode"),
        advertise: b.get("advertise"),
        interval: b.get("interval"),
        timeout: b.get("timeout"),
        initial_status: b.get("initial_status"),
        notes: b.get("notes"),
        tls_server_name: b.get("tls_server_name"),
        tls_skip_verify: b.get("tls_skip_verify"),
        header: b.map("header"),
        method: b.get("method"),
        check_restart: b.block("check_restart", check_restart),
        grpc_service: b.get("grpc_service"),
        grpc_use_tls: b.get("grpc_use_tls"),
        task_name: b.get("task"),
        success_before_passing: b.get("success_before_passing"),
        failures_before_critical: b.get("failures_before_critical"),
        failures_before_warning: b.get("failures_before_warning"),
        body: b.get("body"),
        on_update: b.get("on_update"),
    }
}

fn check_restart(b: &mut Reader) -> CheckRestart {
    CheckRestart {
        limit: b.get("limit"),
        grace: b.get("grace"),
        ignore_warnings: b.get("ignore_warnings"),
    }
}
