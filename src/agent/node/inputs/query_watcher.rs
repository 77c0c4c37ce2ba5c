//! Keeps the answers to a task's template queries up to date. Each query is watched at its source:
//! the server, Consul, Vault or a file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::task_inputs::TaskInputs;
use super::vault_client::VaultClient;
use super::vault_secret::SecretWatcher;
use super::vault_token::VaultToken;
use crate::agent::node::external::{ExternalClient, ExternalReply, REPLY_TIMEOUT};
use crate::agent::node::retry;
use crate::api::QueryError;
use crate::model::{Query, QueryKind};
use crate::spec::template::QueryResults;

const CONSUL_WAIT: Duration = Duration::from_secs(60);
/// The pause between two blocking queries, because Consul's index also moves for unrelated changes.
const CONSUL_DELAY: Duration = Duration::from_millis(100);
/// For the queries that find every connection for blocking queries taken.
const CONSUL_POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Anyone may replace a file in a task's folder, in any way, so files are polled.
const FILE_POLL_INTERVAL: Duration = Duration::from_secs(2);

struct AnswerBatch {
    answers: Vec<(Query, Result<Value, QueryError>)>,
    /// The variables that the answers come from, if the server has given them.
    variables: Option<BTreeMap<String, u64>>,
}

type AnswerSender = mpsc::UnboundedSender<AnswerBatch>;
type WatchTask = AbortOnDropHandle<()>;

pub struct QueryWatcher {
    /// The latest answers. They are kept during an outage.
    pub answers: Arc<QueryResults>,
    /// For each query whose source was unavailable at the last attempt, the reason.
    pub errors: BTreeMap<Query, String>,
    /// The modify index of each variable that the server's answers come from.
    pub variables: BTreeMap<String, u64>,
    inputs: Arc<TaskInputs>,
    vault: Option<(VaultClient, watch::Receiver<String>)>,
    watchers: BTreeMap<Query, WatchTask>,
    /// The queries that the server answers, which all go in one call.
    server_watch: Option<(Vec<Query>, WatchTask)>,
    sender: AnswerSender,
    updates: mpsc::UnboundedReceiver<AnswerBatch>,
}

impl QueryWatcher {
    pub fn new(inputs: Arc<TaskInputs>, token: Option<&VaultToken>) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        let vault = token.map(|it| (it.client.clone(), it.current.subscribe()));
        Self {
            answers: Arc::default(),
            errors: BTreeMap::new(),
            variables: BTreeMap::new(),
            inputs,
            vault,
            watchers: BTreeMap::new(),
            server_watch: None,
            sender,
            updates,
        }
    }

    fn is_for_server(&self, query: &Query) -> bool {
        let is_for_consul =
            query.subject.is_consul() && self.inputs.context.external.consul.is_some();
        !is_for_consul && !query.subject.is_vault() && query.subject != QueryKind::File
    }

    fn is_watched(&self, query: &Query) -> bool {
        self.watchers.contains_key(query)
            || self.server_watch.as_ref().is_some_and(|(all, _)| all.binary_search(query).is_ok())
    }

    /// Watches exactly these queries, and forgets all others.
    pub fn set_queries(&mut self, queries: &BTreeSet<Query>) {
        if self.answers.keys().any(|it| !queries.contains(it)) {
            Arc::make_mut(&mut self.answers).retain(|it, _| queries.contains(it));
        }
        self.errors.retain(|it, _| queries.contains(it));
        self.watchers.retain(|it, _| queries.contains(it));
        let (for_server, elsewhere): (Vec<_>, Vec<_>) =
            queries.iter().cloned().partition(|it| self.is_for_server(it));
        if self.server_watch.as_ref().is_none_or(|(all, _)| *all != for_server) {
            if for_server.is_empty() {
                self.variables.clear();
            }
            let work = watch_server(self.inputs.clone(), for_server.clone(), self.sender.clone());
            self.server_watch = Some((for_server, AbortOnDropHandle::new(tokio::spawn(work))));
        }
        for query in elsewhere {
            if !self.watchers.contains_key(&query) {
                self.watchers.insert(query.clone(), self.watch(query));
            }
        }
    }

    fn watch(&self, query: Query) -> WatchTask {
        let (inputs, vault, sender, answered) =
            (self.inputs.clone(), self.vault.clone(), self.sender.clone(), query.clone());
        let on_answer =
            move |answer| {
                drop(sender.send(AnswerBatch {
                    answers: vec![(answered.clone(), answer)],
                    variables: None,
                }))
            };
        // A refusal by Consul or Vault can be fixed there, so it counts as transient and the task
        // waits.
        let as_transient = |answer: Result<Value, QueryError>| {
            answer.map_err(|why| QueryError::Unavailable(why.to_string()))
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            match (query.subject, vault, &inputs.context.external.consul) {
                (QueryKind::File, ..) => watch_file(&inputs, &query.name, on_answer).await,
                (subject, _, Some(consul)) if subject.is_consul() => {
                    watch_consul(consul, &query, |it| on_answer(as_transient(it))).await;
                }
                (_, Some((client, tokens)), _) => {
                    SecretWatcher { inputs: inputs.clone(), client, query }
                        .run(tokens, |it| on_answer(as_transient(it)))
                        .await;
                }
                _ => on_answer(Err(QueryError::Refused("the task has no `vault` block".into()))),
            }
        }))
    }

    /// Waits for a new answer or a new error, and applies all the updates that have arrived. It is
    /// safe to cancel.
    pub async fn changed(&mut self) {
        while let Some(first) = self.updates.recv().await {
            let (mut next, mut is_new) = (Some(first), false);
            while let Some(AnswerBatch { answers, variables }) = next {
                for (query, answer) in answers {
                    is_new |= self.is_watched(&query) && self.record(query, answer);
                }
                if let Some(variables) = variables.filter(|it| *it != self.variables) {
                    (self.variables, is_new) = (variables, true);
                }
                next = self.updates.try_recv().ok();
            }
            if is_new {
                return;
            }
        }
    }

    /// Records an answer or an error, and returns whether it is new.
    fn record(&mut self, query: Query, answer: Result<Value, QueryError>) -> bool {
        if let Err(QueryError::Unavailable(why)) = answer {
            return self.errors.insert(query, why.clone()) != Some(why);
        }
        self.errors.remove(&query);
        let answer = answer.map_err(|why| why.to_string());
        let is_new = self.answers.get(&query) != Some(&answer);
        if is_new {
            Arc::make_mut(&mut self.answers).insert(query, answer);
        }
        is_new
    }
}

async fn watch_server(inputs: Arc<TaskInputs>, queries: Vec<Query>, sender: AnswerSender) {
    let (mut known, mut backoff) = (None, retry::backoff());
    while !queries.is_empty() {
        match inputs.look_up(queries.clone(), known.clone()).await {
            Ok(reply) => {
                let has_changed =
                    known.replace(reply.digest.clone()).is_some_and(|it| it != reply.digest);
                backoff.reset();
                // A server that does not know the allocation yet has read nothing for it.
                let is_answered =
                    !reply.answers.iter().any(|it| matches!(it, Err(QueryError::Unavailable(_))));
                let answers = queries.iter().cloned().zip(reply.answers).collect();
                let _ = sender.send(AnswerBatch {
                    answers,
                    variables: is_answered.then_some(reply.variables),
                });
                if has_changed && queries.iter().any(|it| it.subject.is_discovery()) {
                    inputs.context.service_lookups.turn().await;
                }
            }
            Err(why) => {
                known = None;
                let answers = queries.iter().map(|it| (it.clone(), Err(why.clone()))).collect();
                let _ = sender.send(AnswerBatch { answers, variables: None });
                backoff.wait().await;
            }
        }
    }
}

async fn watch_file(
    inputs: &TaskInputs,
    path: &str,
    on_answer: impl Fn(Result<Value, QueryError>),
) {
    loop {
        let file = inputs.resolve_path(path).map_err(std::io::Error::other);
        on_answer(match file.and_then(|it| it.read()) {
            Ok(content) => Ok(base64::engine::general_purpose::STANDARD.encode(content).into()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Value::Null),
            Err(error) => Err(QueryError::Refused(error.to_string())),
        });
        tokio::time::sleep(FILE_POLL_INTERVAL).await;
    }
}

async fn watch_consul(
    consul: &ExternalClient,
    query: &Query,
    on_answer: impl Fn(Result<Value, QueryError>),
) {
    let (mut index, mut backoff) = (0, retry::backoff());
    loop {
        match query_consul(consul, query, index).await {
            Ok(reply) => {
                // An index that goes down means that Consul has lost its state, so the query starts
                // over.
                index = if reply.index < index { 0 } else { reply.index };
                backoff.reset();
                on_answer(Ok(reply.body));
                tokio::time::sleep(if reply.index == 0 { CONSUL_WAIT / 4 } else { CONSUL_DELAY })
                    .await;
            }
            Err(why) => {
                index = 0;
                on_answer(Err(why));
                backoff.wait().await;
            }
        }
    }
}

async fn query_consul(
    consul: &ExternalClient,
    query: &Query,
    index: u64,
) -> Result<ExternalReply, QueryError> {
    let get = |route: &str| {
        let request = consul.request(reqwest::Method::GET, route)?;
        Ok(consul
            .connection
            .token
            .iter()
            .fold(request, |request, token| request.header("X-Consul-Token", token)))
    };
    let name = &query.name;
    let request = match query.subject {
        QueryKind::Key => get(&format!("kv/{name}"))?,
        QueryKind::Keys => get(&format!("kv/{name}"))?.query(&[("recurse", true)]),
        QueryKind::Service => get(&format!("health/service/{name}"))?,
        QueryKind::Services => get("catalog/services")?,
        QueryKind::Nodes => get("catalog/nodes")?,
        QueryKind::Node if name.is_empty() => {
            let agent = consul.send(get("agent/self")?).await?.body;
            get(&format!(
                "catalog/node/{}",
                agent["Config"]["NodeName"].as_str().unwrap_or_default()
            ))?
        }
        QueryKind::Node => get(&format!("catalog/node/{name}"))?,
        _ => get("catalog/datacenters")?,
    };
    let request = request.query(&query.options);
    let turn = if index == 0 { None } else { consul.blocking_queries.try_acquire().ok() };
    let Some(_turn) = turn else {
        if index != 0 {
            tokio::time::sleep(CONSUL_POLL_INTERVAL).await;
        }
        return consul.send(request).await;
    };
    let blocking = [("index", index.to_string()), ("wait", format!("{}s", CONSUL_WAIT.as_secs()))];
    consul.send_blocking(request.query(&blocking).timeout(CONSUL_WAIT + REPLY_TIMEOUT)).await
}
