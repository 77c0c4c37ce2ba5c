//! The risks that lie in a spec itself: settings that are legal in Nomad, and that seldom do what
//! their author expects or that give a task the machine.

use serde_json::Value;

use super::effects::{GroupEffect, Risk};
use crate::model::{HostAccess, Job, Task, TaskGroup};
use crate::spec::template::values_cut_by_comment;

/// A relative source that names one of these is meant to be a folder of the task.
const TASK_FOLDERS: [&str; 6] = ["local", "secrets", "alloc", "tmp", ".", ".."];

/// Only the groups that start an allocation count, or all those of a job that launches others.
pub fn of(job: &Job, effects: &[GroupEffect]) -> Vec<Risk> {
    let starts = |group: &&TaskGroup| {
        effects.iter().all(|it| it.group != group.name || it.started + it.replaced > 0)
    };
    let mut risks = Vec::new();
    for risk in job.task_groups.iter().filter(starts).flat_map(|group| of_group(job, group)) {
        if !risks.contains(&risk) {
            risks.push(risk);
        }
    }
    risks
}

fn of_group(job: &Job, group: &TaskGroup) -> Vec<Risk> {
    let mut risks = Vec::new();
    for task in &group.tasks {
        let name = || task.name.clone();
        risks.extend(
            HostAccess::of(task).into_iter().map(|by| Risk::ReachesHost { task: name(), by }),
        );
        risks.extend(
            false_volumes(task).map(|it| Risk::VolumeInAllocation { volume: it.to_owned() }),
        );
        let env_files = task.templates.iter().filter(|it| it.envvars == Some(true));
        let cut = env_files.flat_map(|it| values_cut_by_comment(it.data()));
        risks.extend(cut.map(|it| Risk::ValueCutShort { variable: it.to_owned() }));
    }
    let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
    let constraints = job.constraints.iter().chain(&group.constraints).chain(of_tasks);
    let is_plain =
        |it: &&String| ["attr.", "meta.", "node."].iter().any(|root| it.starts_with(root));
    let plain = constraints.map(|it| &it.l_target).filter(is_plain);
    risks.extend(plain.map(|it| Risk::ConstraintOnText { attribute: it.clone() }));
    risks
}

/// The sources in `volumes` that would be named volumes for `docker run`.
fn false_volumes(task: &Task) -> impl Iterator<Item = &str> {
    let volumes = task.config.get("volumes").filter(|_| !task.config.contains_key("volume_driver"));
    let entries = volumes.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let is_rendered =
        |source: &str| task.templates.iter().any(|it| it.destination().starts_with(source));
    let sources =
        entries.filter(|it| !it.ends_with(":ro")).filter_map(|it| Some(it.split_once(':')?.0));
    sources.filter(move |it| {
        !it.contains(['/', '$']) && !TASK_FOLDERS.contains(it) && !is_rendered(it)
    })
}
