//! Finds the settings of a job that the embedded agent cannot run, and those that have no effect
//! there.
//!
//! Nothing in a job is silently ignored: a setting is listed here until the agent can run it. The
//! settings of drivers are listed in `driver_settings`.

use crate::model::{
    ArtifactSource, Consul, Getter, HealthSource, Job, Service, Task, TaskGroup, UpdateStrategy,
};
use crate::spec::jobspec::limits::DIAGNOSTICS;
use crate::spec::jobspec::{SpecPath, driver_settings};
use crate::spec::template::unsupported_functions;

/// Settings of a job, each with a sentence about it.
pub type SettingNotes = Vec<(SpecPath, String)>;

#[derive(Default)]
pub struct SupportReport {
    pub refusals: SettingNotes,
    pub without_effect: SettingNotes,
}

impl SupportReport {
    pub fn of(job: &Job) -> Self {
        let (mut report, at) = (Self::default(), SpecPath::job());
        report.refuse_if_set(&at, [("multiregion", job.multiregion.is_some())]);
        report.note_if_set(&at, "it has only one region", [("region", job.region() != "global")]);
        report.note_if_set(
            &at,
            "it places as many allocations of each group as fit",
            [("all_at_once", job.all_at_once == Some(true))],
        );
        let is_manual = |update: &Option<UpdateStrategy>| {
            update.as_ref().is_some_and(|it| it.resolve().health_check == HealthSource::Manual)
        };
        for group in &job.task_groups {
            let at = at.block("group", &group.name);
            if is_manual(&group.update) {
                report
                    .refuse(at.attr("update").attr("health_check"), "`health_check = \"manual\"`");
            }
            report.group(&at, group);
        }
        if is_manual(&job.update) {
            report.refuse(at.attr("update").attr("health_check"), "`health_check = \"manual\"`");
        }
        report
    }

    fn refuse(&mut self, at: SpecPath, what: &str) {
        self.refusals.push((at, format!("the embedded agent cannot run {what}")));
    }

    fn refuse_if_set<const N: usize>(&mut self, at: &SpecPath, settings: [(&str, bool); N]) {
        for (name, _) in settings.into_iter().filter(|(_, is_set)| *is_set) {
            self.refuse(at.attr(name).name_only(), &format!("`{name}`"));
        }
    }

    fn note_if_set<const N: usize>(
        &mut self,
        at: &SpecPath,
        why: &str,
        settings: [(&str, bool); N],
    ) {
        for (name, _) in settings.into_iter().filter(|(_, is_set)| *is_set) {
            let message = format!("`{name}` has no effect on the embedded agent: {why}");
            self.without_effect.push((at.attr(name).name_only(), message));
        }
    }

    fn group(&mut self, at: &SpecPath, group: &TaskGroup) {
        self.note_if_set(at, "it has no autoscaler", [("scaling", group.scaling.is_some())]);
        self.consul(at, group.consul.as_deref());
        let shares_host = group.tasks.iter().any(|task| task.driver == "raw_exec");
        for (nth, network) in group.networks.iter().enumerate() {
            let at = at.nth("network", nth);
            if !matches!(network.mode(), "host" | "bridge") {
                self.refuse(at.attr("mode"), &format!("the network mode `{}`", network.mode()));
            }
            if network.dns.is_some() && shares_host {
                self.refuse(
                    at.attr("dns"),
                    "`dns` for a raw_exec task, which sees the host's files",
                );
            }
            self.refuse_if_set(&at, [("cni", network.cni.is_some())]);
            self.note_if_set(&at, "bandwidth is not counted", [("mbits", network.mbits.is_some())]);
        }
        for (name, volume) in group.volumes.iter() {
            let at = at.block("volume", name);
            if volume.volume_type == "csi" {
                self.refuse(at.attr("type"), "a CSI volume");
            }
        }
        self.services(at, &group.services);
        for task in &group.tasks {
            self.task(&at.block("task", &task.name), task);
        }
    }

    fn services(&mut self, at: &SpecPath, services: &[Service]) {
        for (nth, service) in services.iter().enumerate() {
            let at = at.nth("service", nth);
            self.refuse_if_set(
                &at,
                [("connect", service.connect.is_some()), ("identity", service.identity.is_some())],
            );
            self.other_cluster(&at, &service.cluster);
            for (nth, check) in service.checks.iter().enumerate() {
                let at = at.nth("check", nth);
                if !matches!(&*check.check_type.to_lowercase(), "http" | "tcp" | "grpc" | "script")
                {
                    self.refuse(at.attr("type"), &format!("a `{}` check", check.check_type));
                }
                self.refuse_if_set(&at, [("expose", check.expose)]);
            }
        }
    }

    /// Several clusters, namespaces and partitions are features of the enterprise editions.
    fn other_cluster(&mut self, at: &SpecPath, cluster: &str) {
        self.refuse_if_set(at, [("cluster", !matches!(cluster, "" | "default"))]);
    }

    fn consul(&mut self, at: &SpecPath, consul: Option<&Consul>) {
        let Some(Consul { namespace, cluster, partition }) = consul else { return };
        let (at, is_set) = (at.attr("consul"), |name: &str| !matches!(name, "" | "default"));
        self.refuse_if_set(
            &at,
            [("namespace", is_set(namespace)), ("partition", is_set(partition))],
        );
        self.other_cluster(&at, cluster);
    }

    fn task_inputs(&mut self, at: &SpecPath, task: &Task) {
        let has_claims = task.all_identities().any(|it| !it.extra_claims.is_empty());
        self.refuse_if_set(&at.attr("identity"), [("extra_claims", has_claims)]);
        task.vault.iter().for_each(|vault| self.other_cluster(&at.attr("vault"), &vault.cluster));
        for (nth, template) in task.templates.iter().enumerate() {
            if !template.source().contains("${")
                && crate::spec::jobspec::clean_path(template.source()).starts_with("../..")
            {
                self.refuse(
                    at.nth("template", nth).attr("source"),
                    "a template from outside the allocation",
                );
            }
            if template.destination().ends_with('/') {
                self.refuse(
                    at.nth("template", nth).attr("destination"),
                    "a template whose destination is a folder",
                );
            }
            let runs_first = template
                .change_script
                .as_ref()
                .is_some_and(|it| it.run_on_first_render == Some(true));
            self.refuse_if_set(
                &at.nth("template", nth).attr("change_script"),
                [("run_on_first_render", runs_first)],
            );
            let calls = unsupported_functions(template.data(), template.delimiters());
            for (name, line) in calls.into_iter().take(DIAGNOSTICS) {
                let written = template.data().lines().nth(line - 1).unwrap_or_default().trim();
                let at = at.nth("template", nth).attr("data").text(written);
                self.refuse(at, &format!("the template function `{name}`"));
            }
        }
        // A source with a run-time name is known only on the node, and is checked there.
        for (nth, artifact) in
            task.artifacts.iter().enumerate().filter(|(_, it)| !it.source().contains("${"))
        {
            let at = at.nth("artifact", nth);
            let source = ArtifactSource::parse(
                artifact.source(),
                artifact.getter_options.clone().into_inner(),
            );
            let is_known = !artifact.getter_options.values().any(|it| it.contains("${"));
            if let Some(Err(why)) =
                source.as_ref().ok().filter(|_| is_known).map(|it| it.check(artifact.mode()))
            {
                self.refusals
                    .push((at.attr("source"), format!("this artifact cannot be fetched: {why}")));
            }
            match source {
                Err(why) => self.refuse(at.attr("source"), &format!("an artifact from {why}")),
                Ok(source) if source.getter == Getter::Git => {
                    for name in source
                        .options
                        .keys()
                        .filter(|it| !["ref", "depth", "sshkey"].contains(&it.as_str()))
                    {
                        self.refuse(
                            at.attr("source"),
                            &format!("the option `{name}` of a git artifact"),
                        );
                    }
                    self.note_if_set(
                        &at,
                        "no headers are sent for a git artifact",
                        [("headers", !artifact.getter_headers.is_empty())],
                    );
                }
                Ok(_) => {}
            }
        }
    }

    fn task(&mut self, at: &SpecPath, task: &Task) {
        if task.name == Task::RESERVED_NAME {
            self.refuse(at.clone(), "a task with the name of the file that labels sticky data");
        }
        self.refuse_if_set(
            at,
            [
                ("secret", !task.secrets.is_empty()),
                ("schedule", task.schedule.is_some()),
                ("csi_plugin", task.csi_plugin_config.is_some()),
            ],
        );
        self.note_if_set(
            at,
            "it has no autoscaler",
            [("scaling", !task.scaling_policies.is_empty())],
        );
        self.note_if_set(
            at,
            "`trueup exec` runs any command in a task",
            [("action", !task.actions.is_empty())],
        );
        self.consul(at, task.consul.as_deref());
        self.task_inputs(at, task);
        if let Some(resources) = &task.resources {
            let at = at.attr("resources");
            self.refuse_if_set(
                &at,
                [("device", !resources.devices.is_empty()), ("numa", resources.numa.is_some())],
            );
            let is_set = |amount: Option<i64>| amount.is_some_and(|amount| amount != 0);
            let legacy = [("disk", is_set(resources.disk_mb)), ("iops", is_set(resources.iops))];
            self.note_if_set(&at, "Nomad has retired it too", legacy);
        }
        self.services(at, &task.services);
        self.driver(at, task);
    }

    fn driver(&mut self, at: &SpecPath, task: &Task) {
        let Some(driver) = driver_settings::driver(&task.driver) else {
            return self.refuse(at.attr("driver"), &format!("the driver `{}`", task.driver));
        };
        let settings = task.config.iter().filter(|(_, value)| !value.is_null());
        for (key, _) in settings.filter(|(key, _)| driver.embedded_agent_refuses(key)) {
            self.refuse(
                at.attr("config").attr(key).name_only(),
                &format!("the {} setting `{key}`", task.driver),
            );
        }
        for (key, wanted) in super::driver_values::faults(task) {
            self.refusals.push((
                at.attr("config").attr(key),
                format!("the setting `{key}` must be {wanted}"),
            ));
        }
        for (nth, mount) in task.volume_mounts.iter().enumerate() {
            let at = at.nth("volume_mount", nth);
            let propagates = mount
                .propagation_mode
                .as_deref()
                .is_some_and(|mode| !matches!(mode, "" | "private"));
            let is_labelled = mount.selinux_label.as_deref().is_some_and(|label| !label.is_empty());
            match &*task.driver {
                "raw_exec" => self
                    .refuse(at, "`volume_mount` for a raw_exec task, which sees the host's files"),
                "exec" => self.refuse_if_set(
                    &at,
                    [("propagation_mode", propagates), ("selinux_label", is_labelled)],
                ),
                _ => {}
            }
        }
    }
}
