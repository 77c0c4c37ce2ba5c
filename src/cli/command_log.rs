//! Adds an operator's command to the history that `trueup events` shows.

use super::output;
use crate::api::client::Client;
use crate::api::{About, LoggedEvent};
use crate::gitops::events::{command_event, store_command};
use crate::model::{JobKey, Time};

/// `command` must hold no value that may be a secret.
pub async fn record(client: &Client, namespace: &str, about: About, command: &str) {
    store(client, command_event(Time::now(), namespace, about, command, "")).await;
}

pub async fn record_for_job(client: &Client, job: &JobKey, command: &str) {
    record(client, &job.namespace, About::Job(job.id.clone()), command).await;
}

/// The command has been carried out, so a failure to record it is only a warning.
pub async fn store(client: &Client, event: LoggedEvent) {
    if let Err(why) = store_command(client, event).await {
        output::warn(&format!("`trueup events` will not show this command: {why}"));
    }
}
