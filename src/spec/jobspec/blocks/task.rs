//! `task`, and the blocks that belong to it.

use super::{affinity, constraint, group, service};
use crate::model::{
    Action, Artifact, ChangeScript, CsiPlugin, Device, DispatchPayload, Identity, Lifecycle, List,
    LogConfig, Numa, Resources, Scaling, Secret, Task, TaskSchedule, TaskScheduleCron, Template,
    Vault, VolumeMount, Wait,
};
use crate::spec::jobspec::Reader;

pub fn task(b: &mut Reader) -> Task {
    let (identity, identities) = identities(b);
    Task {
        name: b.label(),
        driver: b.get("driver"),
        user: b.get("user"),
        lifecycle: b.block("lifecycle", |b| Lifecycle {
            hook: b.required("hook"),
            sidecar: b.get("sidecar"),
        }),
        config: b.config("config"),
        constraints: b.blocks("constraint", constraint),
        affinities: b.blocks("affinity", affinity),
        env: b.map_or_attribute("env"),
        services: b.blocks("service", service::service),
        resources: b.block("resources", resources),
        restart_policy: b.block("restart", group::restart),
        meta: b.map_or_attribute("meta"),
        kill_timeout: b.get("kill_timeout"),
        log_config: b.block("logs", logs),
        artifacts: b.blocks("artifact", artifact),
        vault: b.block("vault", vault),
        consul: b.block("consul", group::consul),
        templates: b.blocks("template", template),
        dispatch_payload: b.block("dispatch_payload", |b| DispatchPayload { file: b.get("file") }),
        volume_mounts: b.blocks("volume_mount", volume_mount),
        csi_plugin_config: b.block("csi_plugin", |b| CsiPlugin {
            id: b.get("id"),
            plugin_type: b.get("type"),
            mount_dir: b.get("mount_dir"),
            stage_publish_base_dir: b.get("stage_publish_base_dir"),
            health_timeout: b.get("health_timeout"),
        }),
        leader: b.get("leader"),
        shutdown_delay: b.get("shutdown_delay"),
        kill_signal: b.get("kill_signal"),
        kind: b.get("kind"),
        scaling_policies: b.labelled("scaling", scaling),
        secrets: b.labelled("secret", secret),
        identity,
        identities,
        actions: b.labelled("action", |b| Action {
            name: b.label(),
            command: b.required("command"),
            args: b.get("args"),
        }),
        schedule: b.block("schedule", |b| TaskSchedule {
            cron: b.block("cron", |b| TaskScheduleCron {
                start: b.get("start"),
                end: b.get("end"),
                timezone: b.get("timezone"),
            }),
        }),
    }
}

/// The first identity without a name is the task's own.
fn identities(b: &mut Reader) -> (Option<Identity>, List<Identity>) {
    let mut all = b.blocks("identity", identity);
    match all.iter().position(|it| it.name.is_empty() || it.name == "default") {
        Some(index) => (Some(all.remove(index)), all.into_inner().into()),
        None => (None, all),
    }
}

pub fn identity(b: &mut Reader) -> Identity {
    Identity {
        name: b.get("name"),
        audience: b.get("aud"),
        change_mode: b.get("change_mode"),
        change_signal: b.get("change_signal"),
        env: b.get("env"),
        file: b.get("file"),
        filepath: b.get("filepath"),
        service_name: b.get("service_name"),
        ttl: b.get("ttl"),
    }
}

pub fn resources(b: &mut Reader) -> Resources {
    Resources {
        cpu: b.get("cpu"),
        cores: b.get("cores"),
        memory_mb: b.get("memory"),
        memory_max_mb: b.get("memory_max"),
        disk_mb: b.get("disk"),
        networks: b.blocks("network", group::network),
        devices: b.labelled("device", |b| Device {
            name: b.label(),
            count: b.get("count"),
            constraints: b.blocks("constraint", constraint),
            affinities: b.blocks("affinity", affinity),
        }),
        numa: b.block("numa", |b| Numa { affinity: b.get("affinity"), devices: b.get("devices") }),
        secrets_mb: b.get("secrets"),
        iops: b.get("iops"),
    }
}

pub fn logs(b: &mut Reader) -> LogConfig {
    LogConfig {
        max_files: b.get("max_files"),
        max_file_size_mb: b.get("max_file_size"),
        enabled: b.get("enabled"),
        disabled: b.get("disabled"),
    }
}

fn artifact(b: &mut Reader) -> Artifact {
    Artifact {
        getter_source: b.get("source"),
        getter_options: b.map("options"),
        getter_headers: b.map("headers"),
        getter_mode: b.get("mode"),
        getter_insecure: b.get("insecure"),
        relative_dest: b.get("destination"),
        chown: b.get("chown"),
    }
}

/// Here and in `vault`, Nomad's parser fills in some of the defaults itself.
fn template(b: &mut Reader) -> Template {
    let mut it = Template {
        source_path: b.get("source"),
        dest_path: b.get("destination"),
        embedded_tmpl: b.get("data"),
        change_mode: b.get("change_mode"),
        change_script: b.block("change_script", change_script),
        change_signal: b.get("change_signal"),
        once: b.get("once"),
        splay: b.get("splay"),
        perms: b.get("perms"),
        uid: b.get("uid"),
        gid: b.get("gid"),
        left_delim: b.get("left_delimiter"),
        right_delim: b.get("right_delimiter"),
        envvars: b.get("env"),
        vault_grace: b.get("vault_grace"),
        wait: b.block("wait", |b| Wait { min: b.get("min"), max: b.get("max") }),
        err_missing_key: b.get("error_on_missing_key"),
    };
    let defaults = Template::default();
    it.change_mode.get_or_insert(defaults.change_mode().into());
    it.perms.get_or_insert(defaults.perms().into());
    it.splay.get_or_insert(defaults.splay());
    it.err_missing_key.get_or_insert(false);
    it
}

fn change_script(b: &mut Reader) -> ChangeScript {
    let mut it = ChangeScript {
        command: b.get("command"),
        args: b.get::<List<String>>("args").into_inner().into(),
        timeout: b.get("timeout"),
        fail_on_error: b.get("fail_on_error"),
    };
    it.timeout = Some(it.timeout());
    it.fail_on_error.get_or_insert(false);
    it
}

pub fn vault(b: &mut Reader) -> Vault {
    let mut it = Vault {
        policies: b.get("policies"),
        role: b.get("role"),
        namespace: b.get("namespace"),
        cluster: b.get("cluster"),
        env: b.get("env"),
        disable_file: b.get("disable_file"),
        change_mode: b.get("change_mode"),
        change_signal: b.get("change_signal"),
        allow_token_expiration: b.get("allow_token_expiration"),
    };
    it.env.get_or_insert(true);
    it.disable_file.get_or_insert(false);
    it.change_mode.get_or_insert("restart".into());
    it
}

pub fn volume_mount(b: &mut Reader) -> VolumeMount {
    VolumeMount {
        volume: b.get("volume"),
        destination: b.get("destination"),
        read_only: b.get("read_only"),
        propagation_mode: b.get("propagation_mode"),
        selinux_label: b.get("selinux_label"),
    }
}

fn scaling(b: &mut Reader) -> Scaling {
    if !matches!(b.label().as_str(), "cpu" | "mem") {
        b.report(
            b.evaluator
                .error(b.place.head, "a task's `scaling` must be labelled \"cpu\" or \"mem\""),
        );
    }
    group::scaling(b, &format!("vertical_{}", b.label()))
}

pub fn secret(b: &mut Reader) -> Secret {
    Secret {
        name: b.label(),
        provider: b.get("provider"),
        path: b.get("path"),
        config: b.config("config"),
        env: b.map("env"),
    }
}
