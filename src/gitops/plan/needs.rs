//! What a job needs from other resources, as far as its spec shows.

use std::collections::BTreeSet;

use crate::model::TaskGroup;
use crate::model::{Job, ResourceKey, ResourceKind, Task, Template};

/// A task may read the variables at and below `nomad/jobs/ID` without being given the right.
const JOB_VARIABLES: &str = "nomad/jobs";

fn tasks(job: &Job) -> impl Iterator<Item = &Task> {
    job.task_groups.iter().flat_map(|group| &group.tasks)
}

/// Whether the job with this key may read the variable, mount the volume, or be in the namespace or pool. If its spec is not known, it
/// may use any that is not another job's.
pub fn may_use(key: &ResourceKey, job: Option<&Job>, resource: &ResourceKey) -> bool {
    let in_namespace = |uses: fn(&TaskGroup, &str) -> bool| {
        key.namespace == resource.namespace
            && job.is_none_or(|it| it.task_groups.iter().any(|group| uses(group, &resource.name)))
    };
    match resource.kind {
        ResourceKind::Variable => may_read(key, job, resource),
        ResourceKind::Volume => in_namespace(TaskGroup::names_volume),
        // With `per_alloc`, each allocation has the volume with its number in brackets.
        ResourceKind::CsiVolume => in_namespace(|group, id| {
            group
                .volumes
                .values()
                .any(|it| id.split('[').next() == Some(&it.source) || it.source == id)
        }),
        ResourceKind::Namespace => key.namespace == resource.name,
        ResourceKind::NodePool => job.is_none_or(|it| it.node_pool() == resource.name),
        ResourceKind::AclPolicy | ResourceKind::Job => false,
    }
}

fn may_read(key: &ResourceKey, job: Option<&Job>, variable: &ResourceKey) -> bool {
    let path = &variable.name;
    let mut templates = job.into_iter().flat_map(tasks).flat_map(|task| &task.templates);
    let is_named =
        |text: &str| text.contains(&format!("\"{path}\"")) || text.contains(&format!("{path}@"));
    let below = path.strip_prefix(JOB_VARIABLES).filter(|it| it.is_empty() || it.starts_with('/'));
    match below {
        _ if key.namespace != variable.namespace => {
            templates.any(|it| it.data().contains(&format!("{path}@{}", variable.namespace)))
        }
        Some(below) => {
            let own = below.strip_prefix('/').and_then(|it| it.strip_prefix(&key.name));
            below.is_empty()
                || own.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                || templates.any(|it| is_named(it.data()))
        }
        None if job.is_none() => true,
        None => templates.any(|it| {
            let is_consul_key = path.split('/').next() == Some("consul")
                && crate::spec::template::reads_consul(it.data(), it.delimiters());
            is_named(it.data()) || is_consul_key || may_read_any(it)
        }),
    }
}

/// Whether a template of the job names the variable.
pub fn names(job: &Job, variable: &ResourceKey) -> bool {
    let mut templates = tasks(job).flat_map(|task| &task.templates);
    job.namespace() == variable.namespace && templates.any(|it| template_names(it, variable))
}

pub fn template_names(template: &Template, variable: &ResourceKey) -> bool {
    template.data().contains(&format!("\"{}\"", variable.name))
}

/// A template from a file, or a path that is computed, can be anything.
pub fn may_read_any(template: &Template) -> bool {
    template.data().is_empty() || computes_path(template.data())
}

fn computes_path(template: &str) -> bool {
    let mut calls = template.split("nomadVar").skip(1);
    calls.any(|rest| !rest.trim_start_matches("Exists").trim_start().starts_with('"'))
}

pub fn static_ports(job: &Job) -> BTreeSet<u16> {
    let of_groups = job.task_groups.iter().flat_map(|group| group.ports());
    of_groups.chain(tasks(job).flat_map(Task::ports)).filter_map(|it| it.static_port()).collect()
}

pub fn shares_a_port(one: &Job, other: &Job) -> bool {
    !static_ports(one).is_disjoint(&static_ports(other))
}

/// The volumes and host folders that a job can write to. They outlast its allocations.
pub fn written_volumes(job: &Job) -> BTreeSet<&str> {
    let of_groups = job.task_groups.iter().flat_map(|group| group.volumes.values());
    let paths = job.task_groups.iter().flat_map(|group| group.written_paths());
    of_groups.filter(|it| !it.read_only).map(|it| &*it.source).chain(paths).collect()
}

/// Whether both jobs write to one volume, and so must not run at the same time.
pub fn shares_a_volume(one: &Job, other: &Job) -> bool {
    !written_volumes(one).is_disjoint(&written_volumes(other))
}

/// Whether the two jobs cannot both run on one node.
pub fn excludes(one: &Job, other: &Job) -> bool {
    shares_a_port(one, other) || shares_a_volume(one, other)
}

/// Whether stopping `old` frees at least the CPU and memory that `new` asks for.
pub fn frees_enough_for(old: &[&Job], new: &Job) -> bool {
    let total = |job: &Job, of: fn(&Task) -> u32| -> u64 {
        let groups = job.task_groups.iter();
        groups
            .map(|it| u64::from(it.count()) * it.tasks.iter().map(of).map(u64::from).sum::<u64>())
            .sum()
    };
    let sizes: [fn(&Task) -> u32; 3] = [Task::cpu, Task::cores, Task::memory_mb];
    sizes.into_iter().all(|of| old.iter().map(|job| total(job, of)).sum::<u64>() >= total(new, of))
}
