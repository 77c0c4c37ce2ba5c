//! The history that `trueup events` shows. It joins what the reconciler and the operators have stored
//! with what the cluster itself knows.

use std::collections::BTreeSet;
use std::time::Duration;

use super::plan::Intent;
use super::reconcile::{
    EventStore, Observer, PassError, ReconcileError, RolloutResult, StoredEvents, current_user,
};
use super::status::{Selection, StatusReader};
use crate::api::client::Client;
use crate::api::{About, EventKind, LoggedEvent};
use crate::model::{JobKey, Redactor, ResourceKey, Time};

const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the history, and then what is added to it.
#[derive(Default)]
pub struct EventReader {
    observer: Observer,
    /// The index of the newest page that has been read.
    read_up_to: u64,
    /// The identities of the events that have been returned.
    seen: BTreeSet<String>,
}

impl EventReader {
    /// Returns the selected events that no earlier call has, oldest first.
    pub async fn read(
        &mut self,
        client: &Client,
        selection: &Selection,
    ) -> Result<StoredEvents, ReconcileError> {
        let mut owned = BTreeSet::new();
        if !selection.owners.is_empty() {
            let observed = self.observer.observe(client, &Intent::default()).await?;
            owned.extend(
                selection
                    .owners
                    .iter()
                    .flat_map(|it| observed.records_of(it))
                    .map(|record| record.job.clone()),
            );
        }
        let of_cluster = client.cluster_events().await?;
        let mut stored = EventStore(client).read(None, &mut self.read_up_to).await?;
        stored.events.extend(of_cluster);
        stored.events.sort_by_key(|event| (event.time, event.kind));
        stored.events.retain(|event| {
            is_selected(event, selection, &owned)
                && self.seen.insert(format!("{:?}", event.identity()))
        });
        Ok(stored)
    }
}

fn is_selected(event: &LoggedEvent, selection: &Selection, owned: &BTreeSet<JobKey>) -> bool {
    let is_of_owner = |owner: &String| match (&event.owner, &event.about) {
        (Some(named), _) | (_, About::Source(named)) => named == owner,
        (_, About::Job(_)) => event.job().is_some_and(|job| owned.contains(&job)),
        (_, About::Variable(_) | About::Volume(_) | About::Object(..)) => {
            owned.iter().any(|job| job.namespace == event.namespace)
        }
        (_, About::Node(_) | About::Cluster) => true,
    };
    selection.job.as_ref().is_none_or(|job| event.job().as_ref() == Some(job))
        && selection
            .namespace
            .as_ref()
            .is_none_or(|it| event.namespace.is_empty() || event.namespace == *it)
        && (selection.owners.is_empty() || selection.owners.iter().any(is_of_owner))
}

impl LoggedEvent {
    /// What it is about, in words.
    pub fn subject(&self) -> String {
        match &self.about {
            About::Job(id) => JobKey::new(&self.namespace, id).to_string(),
            About::Variable(path) => ResourceKey::variable(&self.namespace, path).to_string(),
            About::Volume(name) => ResourceKey::volume(&self.namespace, name).to_string(),
            About::Object(kind, name) => {
                ResourceKey { kind: *kind, namespace: self.namespace.clone(), name: name.clone() }
                    .to_string()
            }
            About::Node(name) => format!("node {name}"),
            About::Source(owner) => format!("source {owner}"),
            About::Cluster => "cluster".to_owned(),
        }
    }

    pub fn is_bad(&self) -> bool {
        self.is_trouble || matches!(self.kind, EventKind::Failure | EventKind::Lost)
    }
}

/// How a command that waits has ended, for its event.
pub fn outcome_in_words(result: &RolloutResult) -> String {
    match result {
        RolloutResult::Done(state) => format!(": {state}"),
        RolloutResult::AwaitsPromotion => String::new(),
        RolloutResult::Failed(_) | RolloutResult::Unplaced(_) => ", which failed".to_owned(),
        _ => ", and did not see it end".to_owned(),
    }
}

/// The error says why the event is not stored.
pub async fn store_command(client: &Client, event: LoggedEvent) -> Result<(), String> {
    match tokio::time::timeout(STORE_TIMEOUT, EventStore(client).add(&[event])).await {
        Ok(stored) => stored.map_err(|it| it.to_string()),
        Err(_) => Err("no answer in time".to_owned()),
    }
}

/// The event for a command that an operator has run. `outcome` follows it in the message.
pub fn command_event(
    time: Time,
    namespace: &str,
    about: About,
    command: &str,
    outcome: &str,
) -> LoggedEvent {
    let user = current_user();
    let message = Redactor::default().redact(format!("{user} ran `trueup {command}`{outcome}"));
    let event = LoggedEvent::new(time, EventKind::Command, about, &message);
    LoggedEvent { namespace: namespace.to_owned(), user: Some(user), ..event }
}

/// Stores what Nomad is about to forget. Only the jobs that a source owns are trueup's business.
pub async fn keep_cluster_events(client: &Client) -> Result<(), PassError> {
    if client.keeps_events() {
        return Ok(());
    }
    let status = StatusReader::default().read(client, &Selection::default()).await?;
    let owned = || status.jobs.iter().filter(|it| it.record.is_some());
    let keys = BTreeSet::from_iter(owned().filter_map(|it| it.subject.key().as_job()));
    let store = async {
        let mut events = client.cluster_events().await?;
        events.retain(|event| event.job().is_some_and(|job| keys.contains(&job)));
        events.extend(owned().flat_map(|it| it.reading.facts.events()));
        EventStore(client).add(&events).await
    };
    store.await.map_err(|error| PassError::new(error, &Redactor::default()))
}
