//! Adds an operator's command to the history that `trueup events` shows.

use std::time::Duration;

use super::output;
use crate::api::client::Client;
use crate::api::{About, LoggedEvent};
use crate::gitops::events::command_event;
use crate::gitops::reconcile::EventStore;
use crate::model::{JobKey, Time};

const TIMEOUT: Duration = Duration::from_secs(5);

/// `command` must hold no value that may be a secret.
pub async fn record(client: &Client, namespace: &str, about: About, command: &str) {
    store(client, command_event(Time::now(), namespace, about, command, "")).await;
}

pub async fn record_for_job(client: &Client, job: &JobKey, command: &str) {
    record(client, &job.namespace, About::Job(job.id.clone()), command).await;
}

/// The command has been carried out, so a failure to record it is only a warning.
pub async fn store(client: &Client, event: LoggedEvent) {
    let why = match tokio::time::timeout(TIMEOUT, EventStore(client).add(&[event])).await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer in time".to_owned(),
    };
    output::warn(&format!("`trueup events` will not show this command: {why}"));
}
