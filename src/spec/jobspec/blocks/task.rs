//! Reads `task`, and its `artifact` and `template` blocks.

use super::credentials::{consul, identities, secret, vault};
use super::placement::{affinity, constraint};
use super::policy::restart;
use super::resources::resources;
use super::scaling::task_scaling;
use super::service::service;
use super::storage::{logs, volume_mount};
use crate::model::{
    Action, Artifact, ChangeScript, CsiPlugin, DispatchPayload, Lifecycle, List, Task,
    TaskSchedule, TaskScheduleCron, Template, Wait,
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
        services: b.blocks("service", service),
        resources: b.block("resources", resources),
        restart_policy: b.block("restart", restart),
        meta: b.map_or_attribute("meta"),
        kill_timeout: b.get("kill_timeout"),
        log_config: b.block("logs", logs),
        artifacts: b.blocks("artifact", artifact),
        vault: b.block("vault", vault).map(Box::new),
        consul: b.block("consul", consul).map(Box::new),
        templates: b.blocks("template", template),
        dispatch_payload: b.block("dispatch_payload", |b| DispatchPayload { file: b.get("file") }),
        volume_mounts: b.blocks("volume_mount", volume_mount),
        csi_plugin_config: b
            .block("csi_plugin", |b| CsiPlugin {
                id: b.get("id"),
                plugin_type: b.get("type"),
                mount_dir: b.get("mount_dir"),
                stage_publish_base_dir: b.get("stage_publish_base_dir"),
                health_timeout: b.get("health_timeout"),
            })
            .map(Box::new),
        leader: b.get("leader"),
        shutdown_delay: b.get("shutdown_delay"),
        kill_signal: b.get("kill_signal"),
        kind: b.get("kind"),
        scaling_policies: b.labelled("scaling", task_scaling),
        secrets: b.labelled("secret", secret),
        identity: identity.map(Box::new),
        identities,
        actions: b.labelled("action", |b| Action {
            name: b.label(),
            command: b.required("command"),
            args: b.get("args"),
        }),
        schedule: b
            .block("schedule", |b| TaskSchedule {
                cron: b.block("cron", |b| TaskScheduleCron {
                    start: b.get("start"),
                    end: b.get("end"),
                    timezone: b.get("timezone"),
                }),
            })
            .map(Box::new),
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

/// Nomad's parser fills in some of a template's defaults itself, so they are filled in here too.
fn template(b: &mut Reader) -> Template {
    let mut it = Template {
        source_path: b.get("source"),
        dest_path: b.get("destination"),
        embedded_tmpl: b.get("data"),
        change_mode: b.get("change_mode"),
        change_script: b.block("change_script", change_script).map(Box::new),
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
    it.change_mode.get_or_insert(defaults.change_mode());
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
        run_on_first_render: b.get("run_on_first_render"),
    };
    it.timeout = Some(it.timeout());
    it.fail_on_error.get_or_insert(false);
    it
}
