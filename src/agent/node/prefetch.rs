//! Fetches a task's image and artifacts while the allocation that it replaces still runs. Nothing is
//! put into the task's own folders, which may yet take over that allocation's data.

use std::sync::Arc;

use serde_json::Value;

use super::driver::{Run, RunControl, io_failure, permanent};
use super::environment::Environment;
use super::folders::{self, FolderPlan};
use super::inputs;
use super::launch::{Launcher, Prefetched};
use super::lifecycle::StartFailure;
use super::run_handle::RunHandle;
use super::tracked::DesiredState;
use crate::model::Task;

/// The driver settings that say which image to pull, and how.
const IMAGE_SETTINGS: [&str; 2] = ["image", "auth"];

pub async fn run(
    launcher: &Launcher,
    desired: &DesiredState,
    handle: &RunHandle,
    control: &RunControl,
) -> Result<(), StartFailure> {
    let (context, run, assigned) = (&launcher.context, &handle.run, &desired.assigned);
    let task = assigned.job.group(&assigned.alloc.task_group).and_then(|it| it.task(&run.task));
    let task = task.ok_or_else(|| permanent("the job has no such task"))?;
    let mut environment = Environment::new(
        assigned,
        task,
        context.fingerprint.node(),
        &run.alloc_folder,
        &*handle.driver,
    );
    environment.check_expansion(task).map_err(permanent)?;
    folders::create_roots(run)
        .map_err(|error| io_failure("cannot make the task's folders", &error))?;

    let artifacts = inputs::prefetch_artifacts(context, handle, task, &environment).await?;
    let mut config = task.config.clone().into_inner();
    let has_reference =
        |key: &&str| config.get(*key).is_some_and(|it: &Value| it.to_string().contains("${"));
    let mut image = None;
    // If the templates cannot be rendered, the start says why.
    if !IMAGE_SETTINGS.iter().any(has_reference)
        || add_env_templates(launcher, desired, handle, task, &mut environment).await
    {
        environment.check_expansion(&config).map_err(permanent)?;
        config
            .values_mut()
            .try_for_each(|value| environment.interpolate_config(value))
            .map_err(permanent)?;
        tokio::select! {
            fetched = handle.driver.prefetch(run, config, control) => image = fetched?,
            () = handle.cancelled() => {}
        }
    }
    launcher.prefetched.lock().insert(task.name.clone(), Prefetched { artifacts, image });
    Ok(())
}

/// A tag or a registry's password may come from a template. It is rendered in a folder that is deleted
/// again. Returns whether the environment is complete.
async fn add_env_templates(
    launcher: &Launcher,
    desired: &DesiredState,
    handle: &RunHandle,
    task: &Task,
    environment: &mut Environment,
) -> bool {
    let mut task = task.clone();
    task.templates.retain(|it| it.envvars == Some(true));
    if task.templates.is_empty() {
        return true;
    }
    let folder = handle.run.alloc_folder.join(format!(".prefetch-{}", task.name));
    let run = Arc::new(Run {
        alloc: handle.run.alloc.clone(),
        task: task.name.clone(),
        number: handle.run.number,
        record_folder: folder.join(".records"),
        alloc_folder: folder.clone(),
        log_limits: None,
        endpoint: Default::default(),
        template_variables: Default::default(),
    });
    let (context, assigned) = (&launcher.context, &desired.assigned);
    let scratch = RunHandle { run: run.clone(), ..handle.clone() };
    let render = async {
        let without_data = DesiredState { ancestors: Vec::new(), label: None, ..desired.clone() };
        let plan = FolderPlan::new(&context.store, &without_data, &task, run.clone()).ok()?;
        tokio::task::spawn_blocking(|| plan.create()).await.ok()?.ok()?;
        let inside =
            Environment::new(assigned, &task, context.fingerprint.node(), &folder, &*handle.driver);
        inputs::render_once(context, &scratch, &task, &inside).await
    };
    let variables = render.await;
    drop(handle.input_writes.lock().await);
    inputs::release(context, &run.record_folder).await;
    let _ =
        tokio::task::spawn_blocking(move || folders::delete(&folder, &folders::mount_points()?))
            .await;
    variables.map(|it| environment.variables.extend(it)).is_some()
}
