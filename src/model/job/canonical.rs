//! Writes every default and inherited value into a job, as Nomad's server does.

use super::{
    CheckRestart, Job, JobKind, LogConfig, MigrateStrategy, Network, ReschedulePolicy,
    RestartPolicy, Service, ServiceCheck, Task, TaskGroup, Template, UpdateStrategy,
};

/// A job's or group's name may itself hold `${BASE}`, so each replacement in a service's name can
/// multiply its length. No valid name comes near this.
const LONGEST_SERVICE_NAME: usize = 1024;

impl Job {
    /// Fills in defaults and inherited values. A second call changes nothing.
    pub fn canonicalize(&mut self) {
        fill(&mut self.name, &self.id);
        fill(self.job_type.get_or_insert_default(), JobKind::default().as_str());
        self.namespace = Some(self.namespace().to_owned());
        self.region = Some(self.region().to_owned());
        self.node_pool = Some(self.node_pool().to_owned());
        self.priority = Some(self.priority());
        self.all_at_once.get_or_insert(false);
        self.stop.get_or_insert(false);
        if self.datacenters.is_empty() {
            self.datacenters.push("*".into());
        }
        if let Some(periodic) = &mut self.periodic {
            periodic.enabled = Some(periodic.is_enabled());
            periodic.time_zone = Some(periodic.time_zone().to_owned());
            periodic.spec_type.get_or_insert_with(|| "cron".into());
            periodic.prohibit_overlap.get_or_insert(false);
        }
        if let Some(parameterized) = &mut self.parameterized_job {
            fill(&mut parameterized.payload, "optional");
        }
        self.affinities.iter_mut().for_each(|it| it.weight = Some(it.weight()));
        self.spreads.iter_mut().for_each(|it| it.weight = Some(it.weight()));

        let mut groups = std::mem::take(&mut self.task_groups);
        for group in &mut groups {
            inherit_policies(group, self);
            canonicalize_group(group, &self.name);
        }
        self.task_groups = groups;
    }
}

fn fill(text: &mut String, default: &str) {
    if text.is_empty() {
        default.clone_into(text);
    }
}

/// Merges the blocks, and an earlier one wins. It is `None` if all are absent.
fn merged<T: Clone>(blocks: [&Option<T>; 3], or: fn(&T, &T) -> T) -> Option<T> {
    blocks.into_iter().flatten().cloned().reduce(|inner, outer| or(&inner, &outer))
}

/// A block that the job's type does not allow is kept, for validation to refuse.
fn inherit_policies(group: &mut TaskGroup, job: &Job) {
    let kind = job.kind();
    let update = (!kind.is_batch()).then(UpdateStrategy::defaults);
    group.update = merged([&group.update, &job.update, &update], UpdateStrategy::or);

    let reschedule = ReschedulePolicy::defaults(kind);
    group.reschedule_policy =
        merged([&group.reschedule_policy, &job.reschedule, &reschedule], ReschedulePolicy::or);

    let migrate = (kind == JobKind::Service).then(MigrateStrategy::defaults);
    group.migrate = merged([&group.migrate, &job.migrate, &migrate], MigrateStrategy::or);

    let restart = group.restart_policy.get_or_insert_default();
    *restart = restart.or(&RestartPolicy::defaults(kind));
    for task in &mut group.tasks {
        let own = task.restart_policy.get_or_insert_default();
        *own = own.or(restart);
    }
}

fn canonicalize_group(group: &mut TaskGroup, job_name: &str) {
    if group.count.is_none() {
        group.count = Some(group.count().into());
    }
    if let Some(scaling) = &mut group.scaling {
        scaling.enabled.get_or_insert(true);
        scaling.min = scaling.min.or(group.count);
    }
    let disk_mb = group.disk_mb();
    let disk = group.ephemeral_disk.get_or_insert_default();
    disk.size_mb.get_or_insert(disk_mb.into());
    disk.sticky.get_or_insert(false);
    disk.migrate.get_or_insert(false);
    if let Some(disconnect) = &mut group.disconnect {
        disconnect.replace.get_or_insert(true);
        fill(disconnect.reconcile.get_or_insert_default(), "best_score");
    }
    group.affinities.iter_mut().for_each(|it| it.weight = Some(it.weight()));
    group.spreads.iter_mut().for_each(|it| it.weight = Some(it.weight()));
    group.networks.iter_mut().for_each(canonicalize_network);
    for service in &mut group.services {
        canonicalize_service(service, job_name, &group.name, None);
    }
    for task in &mut group.tasks {
        canonicalize_task(task);
        for service in &mut task.services {
            canonicalize_service(service, job_name, &group.name, Some(&task.name));
        }
    }
}

fn canonicalize_network(network: &mut Network) {
    for port in network.reserved_ports.iter_mut().chain(&mut network.dynamic_ports) {
        port.host_network = port.host_network().to_owned();
    }
}

fn canonicalize_task(task: &mut Task) {
    let (cpu, memory_mb, logs) = (task.cpu(), task.memory_mb(), task.logs());
    task.kill_timeout = Some(task.kill_timeout());
    task.affinities.iter_mut().for_each(|it| it.weight = Some(it.weight()));

    let resources = task.resources.get_or_insert_default();
    resources.cpu.get_or_insert(cpu.into());
    resources.cores.get_or_insert(0);
    resources.memory_mb.get_or_insert(memory_mb.into());
    resources.networks.iter_mut().for_each(canonicalize_network);
    for device in &mut resources.devices {
        device.count.get_or_insert(1);
        device.affinities.iter_mut().for_each(|it| it.weight = Some(it.weight()));
    }

    let written = task.log_config.take().unwrap_or_default();
    task.log_config = Some(LogConfig {
        max_files: written.max_files.or(Some(logs.max_files.into())),
        max_file_size_mb: written.max_file_size_mb.or(Some(logs.max_file_size_mb.into())),
        enabled: None,
        disabled: Some(logs.disabled),
    });

    task.templates.iter_mut().for_each(canonicalize_template);
    for artifact in &mut task.artifacts {
        artifact.relative_dest = Some(artifact.destination());
        artifact.getter_mode = Some(artifact.mode().to_owned());
        artifact.getter_insecure.get_or_insert(false);
    }
    for mount in &mut task.volume_mounts {
        mount.read_only.get_or_insert(false);
        fill(mount.propagation_mode.get_or_insert_default(), "private");
    }
}

fn canonicalize_template(template: &mut Template) {
    let (left, right) = template.delimiters();
    (template.left_delim, template.right_delim) = (Some(left.into()), Some(right.into()));
    template.change_signal = Some(template.change_signal());
    template.change_mode = Some(template.change_mode());
    template.perms = Some(template.perms().to_owned());
    template.splay = Some(template.splay());
    template.envvars.get_or_insert(false);
    template.once.get_or_insert(false);
    template.err_missing_key.get_or_insert(false);
    if let Some(script) = &mut template.change_script {
        script.timeout = Some(script.timeout());
        script.fail_on_error.get_or_insert(false);
    }
}

fn canonicalize_service(service: &mut Service, job: &str, group: &str, task: Option<&str>) {
    let base = [job, group].into_iter().chain(task).collect::<Vec<_>>().join("-");
    fill(&mut service.name, &base);
    for (name, value) in [
        ("${JOB}", job),
        ("${TASKGROUP}", group),
        ("${TASK}", task.unwrap_or("group")),
        ("${BASE}", &base),
    ] {
        service.name = service.name.replace(name, value);
        service.name.truncate(service.name.floor_char_boundary(LONGEST_SERVICE_NAME));
    }
    service.provider = service.provider().to_owned();
    fill(&mut service.address_mode, "auto");
    fill(&mut service.on_update, "require_healthy");
    fill(&mut service.cluster, "default");
    fill(&mut service.task_name, task.unwrap_or_default());

    let mut checks = std::mem::take(&mut service.checks);
    checks.iter_mut().for_each(|check| canonicalize_check(check, service));
    service.checks = checks;
}

fn canonicalize_check(check: &mut ServiceCheck, service: &Service) {
    fill(&mut check.name, &format!("service: {:?} check", service.name));
    fill(&mut check.port_label, &service.port_label);
    fill(&mut check.on_update, &service.on_update);
    fill(&mut check.task_name, &service.task_name);
    let restart =
        merged([&check.check_restart, &service.check_restart, &None], |own, outer| CheckRestart {
            limit: if own.limit == 0 { outer.limit } else { own.limit },
            grace: own.grace.or(outer.grace),
            ignore_warnings: own.ignore_warnings || outer.ignore_warnings,
        });
    check.check_restart = restart.map(|it| CheckRestart { grace: Some(it.grace()), ..it });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::{Job, Nanos};

    fn canonical(job: serde_json::Value) -> Job {
        let mut job: Job = serde_json::from_value(job).unwrap();
        job.canonicalize();
        let once = job.clone();
        job.canonicalize();
        assert_eq!(job, once);
        job
    }

    #[test]
    fn the_innermost_block_wins_field_by_field() {
        let job = canonical(json!({
            "ID": "shop",
            "Update": {"MaxParallel": 3, "Canary": 1},
            "TaskGroups": [{
                "Name": "web",
                "Update": {"Canary": 2},
                "RestartPolicy": {"Attempts": 7, "Delay": 1},
                "Tasks": [{"Name": "app", "RestartPolicy": {"Delay": 2}}],
            }],
        }));
        let group = &job.task_groups[0];
        let (update, restart) = (group.update().unwrap(), group.tasks[0].restart());
        assert_eq!((update.max_parallel, update.canary), (3, 2));
        assert_eq!(update.progress_deadline, Nanos::from_mins(10));
        assert_eq!((restart.attempts, restart.delay), (7, Nanos(2)));
        assert_eq!(restart.interval, Nanos::from_mins(30));
    }

    #[test]
    fn defaults_follow_the_type() {
        for (kind, restarts, reschedules, updates, migrates) in [
            ("service", 2, (0, true), true, true),
            ("batch", 3, (1, false), false, false),
            ("system", 2, (0, false), true, false),
            ("sysbatch", 3, (0, false), false, false),
        ] {
            let job = canonical(json!({"Type": kind, "TaskGroups": [{"Tasks": [{}]}]}));
            let group = &job.task_groups[0];
            assert_eq!(group.tasks[0].restart().attempts, restarts);
            assert_eq!((group.reschedule().attempts, group.reschedule().unlimited), reschedules);
            assert_eq!((group.update().is_some(), group.migrate().is_some()), (updates, migrates));
        }
    }

    #[test]
    fn names_that_name_each_other_do_not_grow_without_end() {
        let task =
            json!({"Name": "${BASE}".repeat(70), "Services": [{"Name": "${JOB}".repeat(80)}]});
        let group = json!({"Name": "${TASK}".repeat(70), "Tasks": [task]});
        let job = json!({"ID": "${TASKGROUP}".repeat(40), "TaskGroups": [group]});
        let mut job: Job = serde_json::from_value(job).unwrap();
        job.canonicalize();
        assert_eq!(job.task_groups[0].tasks[0].services[0].name.len(), 1024);
    }

    #[test]
    fn services_are_named_and_checks_inherit() {
        let service = json!({"PortLabel": "http", "CheckRestart": {"Limit": 3}, "Checks": [{}]});
        let job = canonical(json!({"ID": "shop", "TaskGroups": [{
            "Name": "web",
            "Services": [{"Name": "${JOB}-x"}],
            "Tasks": [{"Name": "app", "Services": [service]}],
        }]}));
        let services: Vec<_> = job.task_groups[0].all_services().collect();
        assert_eq!((&*services[0].name, &*services[1].name), ("shop-x", "shop-web-app"));
        let check = &services[1].checks[0];
        assert_eq!(check.name, "service: \"shop-web-app\" check");
        assert_eq!(check.port_label, "http");
        assert_eq!(check.check_restart.as_ref().unwrap().limit, 3);
    }
}
