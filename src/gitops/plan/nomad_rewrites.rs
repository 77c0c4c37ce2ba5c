//! Nomad's server rewrites a job as it stores it: it adds sidecar tasks, ports, identities and
//! defaults, and drops settings that it does not use. This module undoes those changes. Otherwise
//! they would show in a plan, and turn an adoption into an update.

use crate::api::RERUN_META;
use crate::model::{
    Connect, Constraint, Consul, Identity, Job, List, Nanos, Service, Task, TaskGroup,
};

/// Removes Nomad's changes from `stored`, except where `written` asks for the same thing. Both jobs
/// must have their defaults filled in.
pub fn undo(mut stored: Job, written: &Job) -> Job {
    let mut tasks = stored.task_groups.iter().flat_map(|group| &group.tasks);
    // Only Nomad gives every task's own identity the name `default`. A job without that was stored
    // by trueup's agent, and has nothing to undo.
    if !tasks.all(|task| task.identity.as_ref().is_some_and(|it| it.name == "default")) {
        return stored;
    }
    // The region cannot really differ: the client refuses a job for another region, and `global`
    // stands for any.
    stored.region.clone_from(&written.region);
    stored.meta.retain(|key, _| key != RERUN_META || written.meta.contains_key(key));
    let (no_group, no_task) = (TaskGroup::default(), Task::default());
    // Before 1.10, Nomad gives every group a `consul` block, and an upgrade leaves it there.
    let adds_consul = stored.task_groups.iter().all(|group| group.consul.is_some());
    for group in &mut stored.task_groups {
        let written = written.group(&group.name).unwrap_or(&no_group);
        if adds_consul {
            let added = Consul { cluster: "default".into(), ..Consul::default() };
            unset(&mut group.consul, &written.consul, Box::new(added));
        }
        undo_in_group(group, written);
        for task in &mut group.tasks {
            undo_in_task(task, written.task(&task.name).unwrap_or(&no_task));
        }
    }
    stored
}

/// Removes a default that Nomad filled in, if the file leaves the setting unset.
fn unset<T: PartialEq + Default>(stored: &mut T, written: &T, default: impl Into<T>) {
    if *written == T::default() && *stored == default.into() {
        *stored = T::default();
    }
}

fn undo_in_group(group: &mut TaskGroup, written: &TaskGroup) {
    let is_sidecar =
        |task: &Task| task.kind.starts_with("connect-") && !task.kind.starts_with("connect-native");
    group.tasks.retain(|task| !is_sidecar(task) || written.task(&task.name).is_some());
    undo_constraints(&mut group.constraints, &written.constraints);
    let is_generated = |label: &str| {
        (label.starts_with("connect-") || is_for_a_check(label))
            && written.ports().all(|port| port.label != label)
    };
    for network in &mut group.networks {
        network.dynamic_ports.retain(|port| !is_generated(&port.label));
    }
    undo_in_services(&mut group.services, &written.services);
    if let Some((stored, written)) = group.consul.as_mut().zip(written.consul.as_ref()) {
        unset(&mut stored.cluster, &written.cluster, "default");
    }
    // Nomad converts these settings into a `disconnect` block, or drops them.
    group.stop_after_client_disconnect = written.stop_after_client_disconnect;
    group.max_client_disconnect = written.max_client_disconnect;
    group.prevent_reschedule_on_lost = written.prevent_reschedule_on_lost;
}

fn is_for_a_check(port: &str) -> bool {
    port.starts_with("svc_") && port.contains("_ck_")
}

/// Removes the constraints that Nomad adds to make sure that a node has the features that the job
/// uses.
fn undo_constraints(stored: &mut List<Constraint>, written: &[Constraint]) {
    let features = [
        "${attr.consul.",
        "${attr.vault.",
        "${attr.nomad.",
        "${attr.plugins.",
        "${attr.os.signals",
    ];
    let is_own = |it: &Constraint| {
        written.iter().any(|own| own.l_target == it.l_target && own.operand == it.operand)
    };
    let mut left = written.len();
    // Nomad appends its constraints after the user's. So one among the first few that matches a
    // written constraint is the user's, even if it is about such a feature.
    stored.retain(|it| {
        let is_kept = (left > 0 && is_own(it))
            || !features.iter().any(|feature| it.l_target.starts_with(feature));
        left = left.saturating_sub(is_kept.into());
        is_kept
    });
}

fn undo_in_task(task: &mut Task, written: &Task) {
    undo_constraints(&mut task.constraints, &written.constraints);
    undo_in_services(&mut task.services, &written.services);
    if written.kind.is_empty() && task.kind.starts_with("connect-native") {
        task.kind.clear();
    }
    if let Some((stored, written)) = task.identity.as_mut().zip(written.identity.as_ref()) {
        unset(&mut stored.name, &written.name, "default");
        unset(&mut stored.audience, &written.audience, vec!["nomadproject.io".to_owned()]);
    }
    // The servers' configuration adds these identities to each task that uses Vault or Consul.
    task.identities.retain(|identity| {
        let is_for_vault_or_consul =
            identity.name.starts_with("vault_") || identity.name.starts_with("consul_");
        !is_for_vault_or_consul || written.identities.iter().any(|own| own.name == identity.name)
    });
    if let Some((stored, written)) = task.vault.as_mut().zip(written.vault.as_ref()) {
        unset(&mut stored.cluster, &written.cluster, "default");
        unset(&mut stored.change_signal, &written.change_signal, "SIGHUP".to_owned());
        stored.policies.clone_from(&written.policies);
    }
    if let Some((stored, written)) = task.consul.as_mut().zip(written.consul.as_ref()) {
        unset(&mut stored.cluster, &written.cluster, "default");
    }
    if let Some((stored, written)) =
        task.csi_plugin_config.as_mut().zip(written.csi_plugin_config.as_ref())
    {
        unset(&mut stored.mount_dir, &written.mount_dir, "/csi");
        unset(&mut stored.stage_publish_base_dir, &written.stage_publish_base_dir, "/local/csi");
        unset(&mut stored.health_timeout, &written.health_timeout, Nanos::from_secs(30));
    }
    for (stored, written) in task.scaling_policies.iter_mut().zip(&written.scaling_policies) {
        unset(&mut stored.enabled, &written.enabled, true);
        unset(&mut stored.max, &written.max, -1);
    }
}

fn undo_in_services(stored: &mut [Service], written: &[Service]) {
    for (service, written) in stored.iter_mut().zip(written) {
        // Nomad keeps a service's `check_restart` only in the checks that inherit it.
        service.check_restart.clone_from(&written.check_restart);
        undo_identity(&mut service.identity, written.identity.as_deref());
        if service.port_label.starts_with("connect-") && written.port_label.is_empty() {
            service.port_label.clear();
        }
        for (check, written) in service.checks.iter_mut().zip(&written.checks) {
            if is_for_a_check(&check.port_label) {
                check.port_label.clone_from(&written.port_label);
            }
        }
        if let Some((stored, written)) = service.connect.as_mut().zip(written.connect.as_ref()) {
            undo_in_connect(stored, written);
        }
    }
}

fn undo_identity(stored: &mut Option<Box<Identity>>, written: Option<&Identity>) {
    match (stored.as_mut(), written) {
        (Some(stored), Some(written)) => {
            stored.name.clone_from(&written.name);
            stored.service_name.clone_from(&written.service_name);
        }
        _ => *stored = None,
    }
}

fn undo_in_connect(connect: &mut Connect, written: &Connect) {
    let proxy = connect.sidecar_service.as_mut().and_then(|it| it.proxy.as_mut());
    if let Some(expose) = proxy.and_then(|it| it.expose.as_mut()) {
        expose.paths.retain(|path| !is_for_a_check(&path.listener_port));
    }
    if let Some((stored, written)) =
        connect.sidecar_task.as_mut().zip(written.sidecar_task.as_ref())
    {
        unset(&mut stored.kill_timeout, &written.kill_timeout, Nanos::from_secs(5));
        if let Some((stored, written)) = stored.resources.as_mut().zip(written.resources.as_ref()) {
            unset(&mut stored.cpu, &written.cpu, 100);
            unset(&mut stored.memory_mb, &written.memory_mb, 300);
        }
        let logs = written.log_config.clone().unwrap_or_default();
        if let Some(stored) = &mut stored.log_config {
            unset(&mut stored.max_files, &logs.max_files, 10);
            unset(&mut stored.max_file_size_mb, &logs.max_file_size_mb, 10);
        }
    }
    let proxy = connect.gateway.as_mut().and_then(|it| it.proxy.as_mut());
    let written = written.gateway.as_ref().and_then(|it| it.proxy.clone()).unwrap_or_default();
    if let Some(proxy) = proxy {
        unset(&mut proxy.connect_timeout, &written.connect_timeout, Nanos::from_secs(5));
        // On a bridge network, Nomad sets the gateway's bind addresses itself.
        if written.envoy_gateway_bind_addresses.is_empty() && proxy.envoy_gateway_no_default_bind {
            proxy.envoy_gateway_bind_addresses.clear();
            proxy.envoy_gateway_no_default_bind = written.envoy_gateway_no_default_bind;
            proxy.envoy_gateway_bind_tagged_addresses = written.envoy_gateway_bind_tagged_addresses;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job with one group for each `consul` block, given by its namespace and cluster.
    fn job(blocks: &[Option<(&str, &str)>]) -> Job {
        let group = |(nth, block): (usize, &Option<(&str, &str)>)| TaskGroup {
            name: nth.to_string(),
            consul: block
                .map(|(namespace, cluster)| Consul {
                    namespace: namespace.into(),
                    cluster: cluster.into(),
                    ..Consul::default()
                })
                .map(Box::new),
            ..TaskGroup::default()
        };
        Job { task_groups: blocks.iter().enumerate().map(group).collect(), ..Job::default() }
    }

    #[test]
    fn only_the_consul_block_that_an_older_nomad_adds_is_no_change() {
        let (added, own) = (Some(("", "default")), Some(("shop", "default")));
        let is_change = |stored, written| undo(job(stored), &job(written)) != job(written);
        let (with_own, both_added, one_added) = ([added, own], [added, added], [added, None]);
        assert!(!is_change(&with_own, &[None, Some(("shop", ""))]));
        assert!(!is_change(&both_added, &[None, Some(("", ""))]));
        assert!(is_change(&with_own, &[None, None]));
        assert!(is_change(&one_added, &[None, None]));
    }
}
