//! Keeping the answers to a task's queries up to date, each from where it lives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Supply;
use super::vault_secret::SecretWatcher;
use super::vault_token::{Access, VaultToken};
use crate::agent::node::Backoff;
use crate::agent::node::peer::{Peer, REPLY_LIMIT};
use crate::api::Unanswered;
use crate::model::{Query, Subject};
use crate::spec::template::Answers;

const CONSUL_WAIT: Duration = Duration::from_secs(60);
/// Between two questions to Consul, whose index also moves for changes that are none of ours.
const CONSUL_PAUSE: Duration = Duration::from_millis(100);
/// Files in a task's folder may be replaced by anyone, in any way.
const FILE_RECHECK: Duration = Duration::from_secs(2);

type Update = Vec<(Query, Result<Value, Unanswered>)>;
type Sender = mpsc::UnboundedSender<Update>;
type Watcher = AbortOnDropHandle<()>;

pub struct Feed {
    /// An outage leaves the last answers standing.
    pub answers: Arc<Answers>,
    /// Why a query could not be asked, the last time.
    pub troubles: BTreeMap<Query, String>,
    supply: Arc<Supply>,
    vault: Option<(Access, watch::Receiver<String>)>,
    watchers: BTreeMap<Query, Watcher>,
    /// All that the server answers is asked in one call.
    at_server: Option<(Vec<Query>, Watcher)>,
    sender: Sender,
    updates: mpsc::UnboundedReceiver<Update>,
}

impl Feed {
    pub fn new(supply: Arc<Supply>, token: Option<&VaultToken>) -> Self {
        let (sender, updates) = mpsc::unbounded_channel();
        let vault = token.map(|it| (it.access.clone(), it.current.subscribe()));
        Self {
            answers: Arc::default(),
            troubles: BTreeMap::new(),
            supply,
            vault,
            watchers: BTreeMap::new(),
            at_server: None,
            sender,
            updates,
        }
    }

    fn is_servers(&self, query: &Query) -> bool {
        let is_consuls = query.subject.is_consuls() && self.supply.context.peers.consul.is_some();
        !is_consuls && !query.subject.is_vaults() && query.subject != Subject::File
    }

    fn is_followed(&self, query: &Query) -> bool {
        self.watchers.contains_key(query)
            || self.at_server.as_ref().is_some_and(|(all, _)| all.binary_search(query).is_ok())
    }

    /// From now on it follows exactly these.
    pub fn follow(&mut self, queries: &BTreeSet<Query>) {
        if self.answers.keys().any(|it| !queries.contains(it)) {
            Arc::make_mut(&mut self.answers).retain(|it, _| queries.contains(it));
        }
        self.troubles.retain(|it, _| queries.contains(it));
        self.watchers.retain(|it, _| queries.contains(it));
        let (at_server, elsewhere): (Vec<_>, Vec<_>) =
            queries.iter().cloned().partition(|it| self.is_servers(it));
        if self.at_server.as_ref().is_none_or(|(all, _)| *all != at_server) {
            let work = follow_server(self.supply.clone(), at_server.clone(), self.sender.clone());
            self.at_server = Some((at_server, AbortOnDropHandle::new(tokio::spawn(work))));
        }
        for query in elsewhere {
            if !self.watchers.contains_key(&query) {
                self.watchers.insert(query.clone(), self.watch(query));
            }
        }
    }

    fn watch(&self, query: Query) -> Watcher {
        let (supply, vault, sender, own) =
            (self.supply.clone(), self.vault.clone(), self.sender.clone(), query.clone());
        let tell = move |answer| drop(sender.send(vec![(own.clone(), answer)]));
        // What Consul and Vault refuse can be put right there, so the task waits for it.
        let patiently = |answer: Result<Value, Unanswered>| {
            answer.map_err(|why| Unanswered::Unavailable(why.to_string()))
        };
        AbortOnDropHandle::new(tokio::spawn(async move {
            match (query.subject, vault, &supply.context.peers.consul) {
                (Subject::File, ..) => follow_file(&supply, &query.name, tell).await,
                (subject, _, Some(consul)) if subject.is_consuls() => {
                    follow_consul(consul, &query, |it| tell(patiently(it))).await;
                }
                (_, Some((access, tokens)), _) => {
                    SecretWatcher { supply: supply.clone(), access, query }
                        .run(tokens, |it| tell(patiently(it)))
                        .await;
                }
                _ => tell(Err(Unanswered::Refused("the task has no `vault` block".into()))),
            }
        }))
    }

    /// Waits for an answer or a trouble that is new, and takes in all that have come. It can be
    /// cancelled.
    pub async fn change(&mut self) {
        while let Some(mut update) = self.updates.recv().await {
            while let Ok(more) = self.updates.try_recv() {
                update.extend(more);
            }
            let mut is_new = false;
            for (query, answer) in update {
                is_new |= self.is_followed(&query) && self.take(query, answer);
            }
            if is_new {
                return;
            }
        }
    }

    fn take(&mut self, query: Query, answer: Result<Value, Unanswered>) -> bool {
        if let Err(Unanswered::Unavailable(why)) = answer {
            return self.troubles.insert(query, why.clone()) != Some(why);
        }
        self.troubles.remove(&query);
        let answer = answer.map_err(|why| why.to_string());
        let is_new = self.answers.get(&query) != Some(&answer);
        if is_new {
            Arc::make_mut(&mut self.answers).insert(query, answer);
        }
        is_new
    }
}

async fn follow_server(supply: Arc<Supply>, queries: Vec<Query>, sender: Sender) {
    let (mut known, mut backoff) = (None, Backoff::new());
    while !queries.is_empty() {
        match supply.look_up(queries.clone(), known.take()).await {
            Ok(reply) => {
                (known, backoff) = (Some(reply.digest), Backoff::new());
                let _ = sender.send(queries.iter().cloned().zip(reply.answers).collect());
            }
            Err(why) => {
                let _ =
                    sender.send(queries.iter().map(|it| (it.clone(), Err(why.clone()))).collect());
                backoff.pause().await;
            }
        }
    }
}

async fn follow_file(supply: &Supply, path: &str, tell: impl Fn(Result<Value, Unanswered>)) {
    loop {
        tell(match supply.place(path).map_err(std::io::Error::other).and_then(|it| it.read()) {
            Ok(content) => Ok(base64::engine::general_purpose::STANDARD.encode(content).into()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Value::Null),
            Err(error) => Err(Unanswered::Refused(error.to_string())),
        });
        tokio::time::sleep(FILE_RECHECK).await;
    }
}

async fn follow_consul(consul: &Peer, query: &Query, tell: impl Fn(Result<Value, Unanswered>)) {
    let (mut index, mut backoff) = (0, Backoff::new());
    loop {
        match ask_consul(consul, query, index).await {
            Ok(reply) => {
                // An index that falls comes from a Consul that has started afresh.
                (index, backoff) =
                    (if reply.index < index { 0 } else { reply.index }, Backoff::new());
                tell(Ok(reply.body));
                tokio::time::sleep(if reply.index == 0 { CONSUL_WAIT / 4 } else { CONSUL_PAUSE })
                    .await;
            }
            Err(why) => {
                index = 0;
                tell(Err(why));
                backoff.pause().await;
            }
        }
    }
}

async fn ask_consul(
    consul: &Peer,
    query: &Query,
    index: u64,
) -> Result<crate::agent::node::peer::Reply, Unanswered> {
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
        Subject::Key => get(&format!("kv/{name}"))?,
        Subject::Keys => get(&format!("kv/{name}"))?.query(&[("recurse", true)]),
        Subject::Service => get(&format!("health/service/{name}"))?,
        Subject::Services => get("catalog/services")?,
        Subject::Nodes => get("catalog/nodes")?,
        Subject::Node if name.is_empty() => {
            let agent = consul.send(get("agent/self")?).await?.body;
            get(&format!(
                "catalog/node/{}",
                agent["Config"]["NodeName"].as_str().unwrap_or_default()
            ))?
        }
        Subject::Node => get(&format!("catalog/node/{name}"))?,
        _ => get("catalog/datacenters")?,
    };
    let blocking = [("index", index.to_string()), ("wait", format!("{}s", CONSUL_WAIT.as_secs()))];
    consul
        .send(request.query(&query.options).query(&blocking).timeout(CONSUL_WAIT + REPLY_LIMIT))
        .await
}
