//! Starts a container that has been created and follows it to its exit, reconnecting to the engine
//! as often as needed.

use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerState};
use bollard::query_parameters::KillContainerOptions;
use futures_util::StreamExt;

use super::engine::Engine;
use super::error::status_of;
use super::labels::{BOOT_LABEL, container_name};
use super::{logs, network, replies};
use crate::agent::node::driver::signal::{is_shutdown_code, signal_number};
use crate::agent::node::driver::{Run, RunControl, RunInstruction, permanent, transient};
use crate::agent::node::lifecycle::{Exit, StartFailure, TaskUpdate};
use crate::host::{Backoff, boot_id};
use crate::model::Time;

/// The pause after a working connection breaks. One that comes straight back is not reported.
const RECONNECT_DELAY: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

impl Engine {
    /// The container's state is unknown while the engine is unreachable, so this waits for the
    /// engine and reports the wait.
    pub(super) async fn follow(&self, run: &Run, control: &mut RunControl) -> TaskUpdate {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut has_reported_wait = false;
        let mut was_seen_running = false;
        loop {
            let mut was_connected = false;
            let attempt = self.follow_while_connected(run, control, &mut was_connected).await;
            was_seen_running |= was_connected;
            let error = match attempt {
                Ok(update) => return update,
                Err(error) if status_of(&error) != Some(404) => error,
                Err(_) if was_seen_running => {
                    return TaskUpdate::Exited(Exit::Unknown("its container was removed".into()));
                }
                Err(_) => return TaskUpdate::Vanished,
            };
            if was_connected {
                backoff.reset();
                has_reported_wait = false;
                tokio::time::sleep(RECONNECT_DELAY).await;
            } else {
                if !std::mem::replace(&mut has_reported_wait, true) {
                    let reason =
                        format!("waiting for the container engine: {}", self.explain(&error));
                    control.send_update(TaskUpdate::Waiting(reason));
                }
                backoff.wait().await;
            }
            control.repeat_instruction();
        }
    }

    async fn follow_while_connected(
        &self,
        run: &Run,
        control: &mut RunControl,
        was_connected: &mut bool,
    ) -> Result<TaskUpdate, Error> {
        let (client, name) = (self.client()?, container_name(run));
        let mut container = replies::inspect(&client, &name).await?;
        let config = container.config.clone().unwrap_or_default();
        let boot = config.labels.as_ref().and_then(|labels| labels.get(BOOT_LABEL));
        let is_from_earlier_boot = boot.is_some_and(|boot| *boot != boot_id());
        if started_at(&container).is_none() {
            // After a power cut, its network and its secrets are gone, so it is made anew.
            if control.is_cancelled() || is_from_earlier_boot {
                return Ok(TaskUpdate::Vanished);
            }
            // An engine may start a container and still reply with an error, so the container is
            // inspected in either case.
            let start_error = match client.start_container(&name, None).await {
                Err(error) if status_of(&error).is_none() => return Err(error),
                result => result.err().map(|error| self.explain(&error)),
            };
            container = replies::inspect(&client, &name).await?;
            if started_at(&container).is_none() {
                return Ok(TaskUpdate::StartFailed(start_failure(start_error)));
            }
        }
        if is_from_earlier_boot && has_ended_with_the_machine(&state(&container)) {
            return Ok(TaskUpdate::Vanished);
        }
        let _image_in_use = self.images.lease(container.image.as_deref().unwrap_or_default());
        if let Some(endpoint) = network::endpoint_of(&container) {
            run.endpoint.get_or_init(|| endpoint);
        }
        *was_connected = true;
        control.send_update(TaskUpdate::Started(started_at(&container).unwrap_or_else(Time::now)));
        if state(&container).running == Some(true) {
            control.send_update(TaskUpdate::Alive);
        }

        let default_signal = config.stop_signal.filter(|signal| !signal.is_empty());
        let exit = async {
            while state(&container).running == Some(true) {
                forward_signals_until_exit(&client, &name, default_signal.as_deref(), control)
                    .await?;
                container = replies::inspect(&client, &name).await?;
            }
            Ok(exit_of(&state(&container)))
        };
        logs::copy_during(&client, &name, run, exit).await.map(TaskUpdate::Exited)
    }
}

async fn forward_signals_until_exit(
    client: &Docker,
    name: &str,
    default_signal: Option<&str>,
    control: &mut RunControl,
) -> Result<(), Error> {
    let mut exit = client.wait_container(name, None);
    loop {
        let signal = tokio::select! {
            result = exit.next() => return match result {
                // Podman sends no header before the exit, so a timeout is not a failure.
                Some(Err(Error::RequestTimeoutError)) => Ok(()),
                Some(Ok(_) | Err(Error::DockerContainerWaitError { .. })) => Ok(()),
                Some(Err(error)) => Err(error),
                None => Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()),
            },
            instruction = control.next_instruction() => match instruction {
                RunInstruction::Run => continue,
                RunInstruction::Kill => libc::SIGKILL.to_string(),
                RunInstruction::Stop(named) => match named.as_deref().and_then(signal_number) {
                    Some(number) => number.to_string(),
                    None => default_signal.unwrap_or("SIGTERM").to_owned(),
                },
            },
        };
        match client.kill_container(name, Some(KillContainerOptions { signal })).await {
            // Status 409 means that the container has just exited.
            Err(error) if status_of(&error) != Some(409) => return Err(error),
            _ => {}
        }
    }
}

fn state(container: &ContainerInspectResponse) -> ContainerState {
    container.state.clone().unwrap_or_default()
}

/// Returns `None` for a container that has never run.
fn started_at(container: &ContainerInspectResponse) -> Option<Time> {
    let text = container.state.as_ref()?.started_at.as_ref()?;
    Time::from_timestamp(text.parse().ok()?)
}

/// After a power cut, Podman gives the code 0 and no time of an end. That must not pass for success.
fn has_ended_with_the_machine(state: &ContainerState) -> bool {
    let time = |text: &Option<String>| Time::from_timestamp(text.as_ref()?.parse().ok()?);
    let has_no_end = state.running != Some(true) && time(&state.finished_at).is_none();
    has_no_end || state.exit_code.is_some_and(|code| is_shutdown_code(code as i32))
}

fn exit_of(state: &ContainerState) -> Exit {
    match state.exit_code {
        Some(code) if code != 0 && state.oom_killed == Some(true) => Exit::OutOfMemory,
        Some(code) => Exit::Code(code as i32),
        None => Exit::Unknown("the engine reported no exit code".into()),
    }
}

fn start_failure(start_error: Option<String>) -> StartFailure {
    let reason = start_error.unwrap_or_else(|| "the engine gave no reason".into());
    let message = format!("cannot start the container: {reason}");
    let permanent_signs = [
        "executable file not found",
        "exec: \"",
        "unable to find user",
        "executable file `",
        "argument list too long",
        "file name too long",
        "not a directory",
    ];
    if permanent_signs.iter().any(|sign| reason.to_lowercase().contains(sign)) {
        permanent(message)
    } else {
        transient(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exit_that_the_engine_has_seen_counts_after_a_reboot() {
        let ended = |code, at: &str| {
            has_ended_with_the_machine(&ContainerState {
                exit_code: Some(code),
                finished_at: Some(at.into()),
                ..Default::default()
            })
        };
        assert!(ended(0, "0001-01-01T00:00:00Z") && ended(255, "2027-01-01T12:00:00Z"));
        assert!(!ended(0, "2027-01-01T12:00:00Z") && !ended(1, "2027-01-01T12:00:00Z"));
    }
}
