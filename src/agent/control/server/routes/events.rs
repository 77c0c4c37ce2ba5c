//! `GET /v1/event/stream`. No events are stored. Each subscriber is sent the current state of
//! whatever has changed since its last read, so a slow subscriber costs no memory and misses only
//! the intermediate states.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Query, State as RouterState};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{node_reads, nomad_json};
use crate::agent::control::server::http::{ApiError, Params, Reply};
use crate::agent::control::server::{Server, catalogue, views};
use crate::agent::control::state::{JobEntry, State};

const HEARTBEAT: Duration = Duration::from_secs(10);
const TOPICS: [&str; 6] = ["Allocation", "Deployment", "Evaluation", "Job", "Node", "Service"];
const MAX_SUBSCRIPTIONS: usize = 64;

/// What an event is about.
#[derive(Clone, PartialEq)]
struct Subject {
    topic: &'static str,
    namespace: String,
    /// The subject's id, followed by the other keys that a subscription may name.
    keys: Vec<String>,
}

impl Subject {
    fn new(topic: &'static str, namespace: &str, keys: &[&str]) -> Self {
        Self {
            topic,
            namespace: namespace.to_owned(),
            keys: keys.iter().map(ToString::to_string).collect(),
        }
    }
}

struct Subscriber {
    params: Params,
    /// Pairs of a topic and a key. Either may be `*`.
    subscriptions: Vec<(String, String)>,
    seen: u64,
    /// The nodes and services as last sent. They have no index of their own, so changes are found
    /// by comparison.
    last_sent: BTreeMap<(&'static str, String), (Subject, Value)>,
    unsent: BTreeMap<u64, Vec<Value>>,
}

pub async fn stream(
    RouterState(server): RouterState<Server>,
    params: Params,
    Query(query): Query<Vec<(String, String)>>,
) -> Reply {
    let requested = query.iter().filter(|(name, _)| name == "topic");
    let requested = requested.map(|(_, topic)| topic.split_once(':').unwrap_or((topic, "*")));
    let mut subscriptions: Vec<_> =
        requested.map(|(topic, key)| (topic.to_owned(), key.to_owned())).collect();
    if let Some((unknown, _)) =
        subscriptions.iter().find(|(it, _)| it != "*" && !TOPICS.contains(&&**it))
    {
        return Err(ApiError::bad_request(format!(
            "there is no topic {unknown:?}, only {}",
            TOPICS.join(", ")
        )));
    } else if subscriptions.len() > MAX_SUBSCRIPTIONS {
        return Err(ApiError::bad_request(format!(
            "a stream has at most {MAX_SUBSCRIPTIONS} topics"
        )));
    } else if subscriptions.is_empty() {
        subscriptions.push(("*".to_owned(), "*".to_owned()));
    }
    let seen = params.index.saturating_sub(1).min(server.read(State::index));
    let mut subscriber = Subscriber {
        params,
        subscriptions,
        seen,
        last_sent: BTreeMap::new(),
        unsent: BTreeMap::new(),
    };
    server.read(|state| subscriber.start(state));
    // The first heartbeat tells the client that it is subscribed.
    subscriber.unsent.insert(0, Vec::new());
    let lines =
        futures_util::stream::unfold((server, subscriber), async |(server, mut subscriber)| {
            let line = tokio::time::timeout(HEARTBEAT, subscriber.next(&server))
                .await
                .unwrap_or_else(|_| json!({}));
            Some((Ok::<_, Infallible>(format!("{line}\n")), (server, subscriber)))
        });
    Ok(([(CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(lines)).into_response())
}

impl Subscriber {
    fn start(&mut self, state: &State) {
        let seen = self.seen;
        self.catch_up(state, true);
        self.unsent.retain(|index, _| *index > seen);
    }

    async fn next(&mut self, server: &Server) -> Value {
        loop {
            match self.unsent.pop_first() {
                Some((0, _)) => return json!({}),
                Some((index, events)) => return json!({"Index": index, "Events": events}),
                None => server.wait_for(|state| (state.index() > self.seen).then_some(())).await,
            }
            server.read(|state| self.catch_up(state, false));
        }
    }

    fn catch_up(&mut self, state: &State, is_first: bool) {
        for entry in state.jobs_changed_after(self.seen).filter_map(|key| state.entry(key)) {
            self.push_job_events(state, entry);
        }
        if is_first || state.nodes_index() > self.seen {
            let all = state.nodes().map(|node| {
                let value = nomad_json::merge(
                    &node_reads::node_json(state, node),
                    json!({"ModifyIndex": null}),
                );
                (Subject::new("Node", "", &[&node.id]), value)
            });
            self.push_differences("Node", state.nodes_index(), all);
        }
        if is_first || state.services_index() > self.seen {
            let all = catalogue::entries(state)
                .map(|entry| catalogue::registration(state, entry))
                .map(|it| {
                    (
                        Subject::new(
                            "Service",
                            &it.namespace,
                            &[&it.id, &it.job_id, &it.service_name],
                        ),
                        json!(it),
                    )
                });
            self.push_differences("Service", state.services_index(), all);
        }
        self.seen = state.index();
    }

    fn push_job_events(&mut self, state: &State, entry: &JobEntry) {
        let (key, seen) = (entry.current.job.key(), self.seen);
        let about = |topic, keys: &[&str]| Subject::new(topic, &key.namespace, keys);
        if entry.current.index > seen {
            let kind = if entry.current.stopped { "JobDeregistered" } else { "JobRegistered" };
            let job = || json!(views::job(state, entry, &entry.current));
            self.push_event(&about("Job", &[&key.id]), kind, entry.current.index, job);
        }
        for it in entry.evaluations.iter().filter(|it| it.modify_index > seen) {
            let subject = about("Evaluation", &[&it.id, &key.id, &it.deployment_id]);
            self.push_event(&subject, "EvaluationUpdated", it.modify_index, || {
                nomad_json::evaluation(entry, it)
            });
        }
        for it in entry.deployments.iter().filter(|it| it.modify_index > seen) {
            let subject = about("Deployment", &[&it.id, &key.id]);
            self.push_event(&subject, "DeploymentStatusUpdate", it.modify_index, || {
                nomad_json::deployment(state, entry, it)
            });
        }
        for it in state.allocs_of(entry).filter(|it| it.modify_index > seen) {
            let subject = about("Allocation", &[&it.id, &key.id, &it.deployment_id]);
            self.push_event(&subject, "AllocationUpdated", it.modify_index, || {
                nomad_json::merge(it, json!({"Services": null}))
            });
        }
    }

    /// Queues an event for each difference between `all` of a topic and what was last sent.
    fn push_differences(
        &mut self,
        topic: &'static str,
        index: u64,
        all: impl Iterator<Item = (Subject, Value)>,
    ) {
        let mut before: BTreeMap<_, _> =
            self.last_sent.extract_if(.., |(own, _), _| *own == topic).collect();
        for current in all {
            let id = (topic, current.0.keys[0].clone());
            if before.remove(&id).as_ref() != Some(&current) {
                self.push_event(&current.0, &format!("{topic}Registration"), index, || {
                    current.1.clone()
                });
            }
            if self.wants(&current.0) {
                self.last_sent.insert(id, current);
            }
        }
        for (subject, last) in before.into_values() {
            self.push_event(&subject, &format!("{topic}Deregistration"), index, || last);
        }
    }

    fn wants(&self, subject: &Subject) -> bool {
        let is_requested = |(topic, key): &(String, String)| {
            (topic == "*" || topic == subject.topic) && (key == "*" || subject.keys.contains(key))
        };
        self.params.covers(&subject.namespace) && self.subscriptions.iter().any(is_requested)
    }

    fn push_event(
        &mut self,
        subject: &Subject,
        kind: &str,
        index: u64,
        payload: impl FnOnce() -> Value,
    ) {
        if self.wants(subject) {
            self.unsent.entry(index).or_default().push(json!({
                "Topic": subject.topic,
                "Type": kind,
                "Key": subject.keys[0],
                "FilterKeys": subject.keys[1..],
                "Namespace": subject.namespace,
                "Index": index,
                "Payload": {subject.topic: payload()},
            }));
        }
    }
}
