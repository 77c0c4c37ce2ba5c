//! Reads `job`, and the blocks that only a job has.

use super::credentials::{Inherited, secret, vault};
use super::group::group;
use super::placement::{affinity, constraint, spread};
use super::policy::{migrate, reschedule, update};
use super::task::task;
use crate::model::{
    Job, List, Multiregion, MultiregionStrategy, Parameterized, Periodic, Region, Task, TaskGroup,
    Ui, UiLink,
};
use crate::spec::jobspec::Reader;
use crate::spec::jobspec::source_map::Location;

pub fn job(b: &mut Reader) -> Job {
    let label = b.label();
    let mut task_groups = ungrouped_tasks(b);
    let mut groups = b.labelled("group", group);
    task_groups.reserve_exact(groups.len());
    task_groups.append(&mut groups);
    let inherited =
        Inherited { vault: b.block("vault", vault), secrets: b.labelled("secret", secret) };
    inherited.pass_to(task_groups.iter_mut().flat_map(|group| &mut group.tasks), b);
    let id = b.get::<Option<String>>("id").unwrap_or(label);
    Job {
        name: b.get::<Option<String>>("name").unwrap_or_else(|| id.clone()),
        id,
        region: b.get("region"),
        namespace: b.get("namespace"),
        job_type: b.get("type"),
        priority: b.get("priority"),
        all_at_once: b.get("all_at_once"),
        datacenters: b.get("datacenters"),
        node_pool: b.get("node_pool"),
        constraints: b.blocks("constraint", constraint),
        affinities: b.blocks("affinity", affinity),
        task_groups,
        update: b.block("update", update),
        multiregion: b.block("multiregion", multiregion).map(Box::new),
        spreads: b.blocks("spread", spread),
        periodic: b.block("periodic", periodic).map(Box::new),
        parameterized_job: b
            .block("parameterized", |b| Parameterized {
                payload: b.get("payload"),
                meta_required: b.get("meta_required"),
                meta_optional: b.get("meta_optional"),
            })
            .map(Box::new),
        reschedule: b.block("reschedule", reschedule),
        migrate: b.block("migrate", migrate),
        meta: b.map_or_attribute("meta"),
        ui: b
            .block("ui", |b| Ui {
                description: b.get("description"),
                links: b.blocks("link", |b| UiLink { label: b.get("label"), url: b.get("url") }),
            })
            .map(Box::new),
        ..Job::default()
    }
}

/// Puts each task that is written directly in the job into a group with the task's name.
fn ungrouped_tasks(b: &mut Reader) -> List<TaskGroup> {
    let tasks = b.labelled("task", task).into_inner();
    for location in b.location.children.iter_mut().filter(|location| location.name == "task") {
        *location =
            Location { name: "group".into(), children: vec![location.clone()], ..location.clone() };
    }
    let own_group = |task: Task| TaskGroup {
        name: task.name.clone(),
        tasks: vec![task].into(),
        ..TaskGroup::default()
    };
    tasks.into_iter().map(own_group).collect()
}

fn periodic(b: &mut Reader) -> Periodic {
    let (spec, specs): (Option<String>, List<String>) = (b.get("cron"), b.get("crons"));
    Periodic {
        enabled: b.get("enabled"),
        spec_type: (spec.is_some() || b.has("crons")).then(|| "cron".into()),
        spec,
        specs,
        prohibit_overlap: b.get("prohibit_overlap"),
        time_zone: b.get("time_zone"),
    }
}

fn multiregion(b: &mut Reader) -> Multiregion {
    Multiregion {
        strategy: b.block("strategy", |b| MultiregionStrategy {
            max_parallel: b.get("max_parallel"),
            on_failure: b.get("on_failure"),
        }),
        regions: b.labelled("region", |b| Region {
            name: b.label(),
            count: b.get("count"),
            datacenters: b.get("datacenters"),
            node_pool: b.get("node_pool"),
            meta: b.map("meta"),
        }),
    }
}
