//! Finds the host's folder for each `volume_mount` of a task.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::Context;
use super::driver::{VolumeBind, permanent, reschedule, transient};
use super::environment::Environment;
use super::lifecycle::StartFailure;
use super::supervise::Bind;
use crate::model::{Allocation, Task, TaskGroup};

pub async fn of(
    context: &Arc<Context>,
    alloc: &Allocation,
    group: &TaskGroup,
    task: &Task,
    environment: &Environment,
) -> Result<Vec<VolumeBind>, StartFailure> {
    let mut binds = Vec::new();
    for mount in &task.volume_mounts {
        let text =
            |field: &Option<String>| environment.interpolate(field.as_deref().unwrap_or_default());
        let name = text(&mount.volume);
        let volume = group
            .volumes
            .get(&name)
            .ok_or_else(|| permanent(format!("the group has no volume `{name}`")))?;
        let (source, is_read_only) =
            folder_of(context, alloc, &volume.source_for(alloc.slot())).await?;
        let read_only = is_read_only || volume.read_only || mount.read_only == Some(true);
        binds.push(VolumeBind {
            bind: Bind { source, target: Path::new("/").join(text(&mount.destination)), read_only },
            propagation: text(&mount.propagation_mode),
            selinux_label: text(&mount.selinux_label),
        });
    }
    Ok(binds)
}

/// Also says whether the node offers it only for reading.
async fn folder_of(
    context: &Arc<Context>,
    alloc: &Allocation,
    name: &str,
) -> Result<(PathBuf, bool), StartFailure> {
    let missing = || reschedule(format!("this node has no host volume `{name}`"));
    let unusable = |why: String| transient(format!("host volume `{name}`: {why}"));
    let Some(id) = alloc.volume_ids.get(name) else {
        let host = context.settings.host_volumes.get(name).ok_or_else(missing)?;
        // A container engine would create a missing folder, and the task would start on empty data.
        std::fs::metadata(&host.path)
            .map_err(|error| unusable(format!("{}: {error}", host.path)))?;
        return Ok((host.path.clone().into(), host.read_only));
    };
    let assignment = context.assignment.borrow().clone();
    let volume = assignment
        .and_then(|it| it.volumes.iter().find(|it| it.id == *id).cloned())
        .ok_or_else(missing)?;
    let context = context.clone();
    let made = tokio::task::spawn_blocking(move || context.volumes.ensure(&volume)).await;
    Ok((made.map_err(|it| it.to_string()).flatten().map_err(unusable)?, false))
}
