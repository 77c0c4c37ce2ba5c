//! The lock that the watchers of one source share: a variable, written by compare-and-set.
//!
//! It has no lease, so a lone watcher writes nothing and no clocks are compared. One that stands by
//! asks in the variable whether the holder is there, and takes over if no answer comes.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Watcher;
use crate::api::client::{Changes, Client, ClientError};
use crate::api::record::RecordError;
use crate::gitops::reconcile::{Event, ReconcileError};
use crate::model::{Time, Variable};

const FORMAT: u32 = 1;
const PATH_PREFIX: &str = "trueup/watchers/";
const ASK_EVERY: Duration = Duration::from_secs(5);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const RELEASE_LIMIT: Duration = Duration::from_secs(5);
const LEAST_PAUSE: Duration = Duration::from_millis(250);
const MAX_CAUSE_CHARS: usize = 1000;

/// It is a stored format: add fields with defaults, and never rename one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Post {
    pub owner: String,
    pub holder: Option<Holder>,
    pub staleness: Option<Staleness>,
    awaits_answer: bool,
    #[serde(skip)]
    namespace: String,
    #[serde(skip)]
    index: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub host: String,
    pub pid: i32,
    /// The same for two processes only if each can tell whether the other lives.
    pub realm: String,
    /// Clock ticks from boot to the start of the process.
    pub start: u64,
}

/// Why the source cannot be used, and what is in force meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Staleness {
    pub cause: String,
    pub revision: Option<String>,
    /// `None` if no good revision was ever read.
    pub last_read: Option<Time>,
}

impl Staleness {
    pub(super) fn new(cause: &str, revision: Option<String>, last_read: Option<Time>) -> Self {
        Self { cause: cause.chars().take(MAX_CAUSE_CHARS).collect(), revision, last_read }
    }

    pub(super) fn has_cause(&self, cause: &str) -> bool {
        self.cause.chars().eq(cause.chars().take(MAX_CAUSE_CHARS))
    }
}

impl Post {
    pub fn vacant(owner: &str, namespace: &str) -> Self {
        Self { owner: owner.to_owned(), namespace: namespace.to_owned(), ..Self::default() }
    }

    /// Of the sources that a watcher holds.
    pub async fn list(client: &Client) -> Result<Vec<Self>, ReconcileError> {
        let listed = client.variables(PATH_PREFIX, false).await?;
        let read = try_join_all(listed.iter().map(|variable| client.variable(variable))).await?;
        Ok(read.iter().flatten().map(Self::from_variable).collect::<Result<_, _>>()?)
    }

    fn to_variable(&self) -> Variable {
        let json = serde_json::to_string(self).unwrap_or_default();
        Variable {
            namespace: self.namespace.clone(),
            path: format!("{PATH_PREFIX}{}", hex::encode(&Sha256::digest(&self.owner)[..16])),
            items: BTreeMap::from([("format".into(), FORMAT.to_string()), ("lock".into(), json)]),
            modify_index: self.index,
            ..Variable::default()
        }
    }

    fn from_variable(variable: &Variable) -> Result<Self, RecordError> {
        let post = RecordError::decode(variable, "lock", FORMAT)?;
        Ok(Self { namespace: variable.namespace.clone(), index: variable.modify_index, ..post })
    }
}

pub struct Lock<'a> {
    watcher: &'a Watcher,
    changes: Changes,
    said: String,
}

/// What a watcher that stands by has seen of the variable.
struct Vigil {
    index: u64,
    unchanged_since: Instant,
}

impl<'a> Lock<'a> {
    pub fn new(watcher: &'a Watcher) -> Self {
        Self { watcher, changes: watcher.client.changes_anywhere(PATH_PREFIX), said: String::new() }
    }

    pub async fn acquire(&mut self) {
        let mut vigil = Vigil { index: 0, unchanged_since: Instant::now() };
        loop {
            let outcome = self.try_to_take(&mut vigil).await;
            let is_reachable =
                matches!(outcome, Ok(_) | Err(ReconcileError::Client(ClientError::Conflict)));
            self.watcher.vitals.update(|it| it.reaches_target = is_reachable);
            let next_turn = match outcome {
                Ok(None) => return,
                Ok(Some(next_turn)) => next_turn,
                Err(_) if is_reachable => Instant::now(),
                Err(error) => {
                    self.say(Event::Warning, format!("cannot take the source's lock: {error}"));
                    // The holder could not have answered either.
                    vigil.index = 0;
                    self.watcher.host.revive().await;
                    Instant::now() + ASK_EVERY
                }
            };
            sleep(LEAST_PAUSE).await;
            let _ = timeout_at(next_turn, self.changes.next()).await;
        }
    }

    /// When to look again; `None` once it is ours.
    async fn try_to_take(&mut self, vigil: &mut Vigil) -> Result<Option<Instant>, ReconcileError> {
        let Watcher { identity, host, .. } = self.watcher;
        let post = self.read().await?;
        if post.index != vigil.index {
            *vigil = Vigil { index: post.index, unchanged_since: Instant::now() };
        }
        let next_turn =
            vigil.unchanged_since + if post.awaits_answer { ANSWER_LIMIT } else { ASK_EVERY };
        let is_due = next_turn <= Instant::now();
        let is_silent = is_due && post.awaits_answer;
        let other = post.holder.clone().filter(|holder| holder != identity);
        match &other {
            Some(other) if !host.has_died(other) && !is_silent => {
                let Holder { host, pid, .. } = other;
                self.say(
                    Event::Info,
                    format!("standing by: process {pid} on {host} reconciles this source"),
                );
                if is_due {
                    self.write(&Post { awaits_answer: true, ..post }).await?;
                }
                Ok(Some(next_turn))
            }
            _ => {
                self.write(&Post { holder: Some(identity.clone()), awaits_answer: false, ..post })
                    .await?;
                if let Some(Holder { host, pid, .. }) = other {
                    self.say(
                        Event::Info,
                        format!("taking over from process {pid} on {host}, which is gone"),
                    );
                } else if !self.said.is_empty() {
                    self.say(Event::Info, "taking over: the source's lock is free".to_owned());
                }
                Ok(None)
            }
        }
    }

    /// Answers questions and keeps `status` informed, until another has the lock.
    pub async fn hold(&mut self, mut staleness: watch::Receiver<Option<Staleness>>) {
        loop {
            let current = staleness.borrow_and_update().clone();
            // A target that cannot be reached is reported by the passes.
            let is_settled = match self.read().await {
                Ok(post) if post.holder.as_ref() != Some(&self.watcher.identity) => {
                    return self.say(
                        Event::Warning,
                        "this watcher no longer has the source's lock".to_owned(),
                    );
                }
                Ok(post) if !post.awaits_answer && post.staleness == current => true,
                Ok(post) => self
                    .write(&Post { awaits_answer: false, staleness: current, ..post })
                    .await
                    .is_ok(),
                Err(_) => false,
            };
            tokio::select! {
                _ = staleness.changed() => {}
                () = async { sleep(LEAST_PAUSE).await; self.changes.next().await } => {}
                () = sleep(ANSWER_LIMIT / 5), if !is_settled => {}
            }
        }
    }

    /// If this fails, the next watcher finds out for itself that we are gone.
    pub async fn release(&self) {
        let release = async {
            let post = self.read().await.ok()?;
            post.holder.as_ref().filter(|holder| **holder == self.watcher.identity)?;
            self.watcher.client.delete_variable(&post.to_variable()).await.ok()
        };
        let _ = timeout(RELEASE_LIMIT, release).await;
    }

    async fn read(&self) -> Result<Post, ReconcileError> {
        let vacant = &self.watcher.post;
        let variable = self.watcher.client.variable(&vacant.to_variable()).await?;
        Ok(variable
            .as_ref()
            .map(Post::from_variable)
            .transpose()?
            .unwrap_or_else(|| vacant.clone()))
    }

    async fn write(&self, post: &Post) -> Result<u64, ClientError> {
        self.watcher.client.put_variable(&post.to_variable()).await
    }

    fn say(&mut self, kind: fn(String) -> Event, text: String) {
        if self.said != text {
            self.said.clone_from(&text);
            (self.watcher.events)(kind(text));
        }
    }
}
