//! The lock that the watchers of one source share: a variable, written by compare-and-set.
//!
//! It has no lease, so a lone watcher writes nothing and no clocks are compared. One that stands by
//! asks in the variable whether the holder is there, and takes over if no answer comes.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::revision::SourceState;
use super::watcher::{WatchedSource, Watcher};
use crate::api::client::{Changes, ClientError};
use crate::gitops::lock_holder::LockHolder;
use crate::gitops::lock_state::{LockState, PATH_PREFIX};
use crate::gitops::reconcile::{Event, ReconcileError};
use crate::model::Redacted;

const ASK_EVERY: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_DELAY: Duration = Duration::from_millis(250);

pub struct Lock<'a> {
    watcher: &'a Watcher,
    source: &'a WatchedSource,
    /// Where the lock is.
    namespace: String,
    changes: Changes,
    last_message: String,
}

/// What a watcher that is standing by has last seen of the lock's variable.
struct Standby {
    index: u64,
    unchanged_since: Instant,
}

impl<'a> Lock<'a> {
    pub fn new(watcher: &'a Watcher, source: &'a WatchedSource) -> Self {
        Self {
            watcher,
            source,
            namespace: source.namespace.clone(),
            changes: watcher.client.changes_anywhere(PATH_PREFIX),
            last_message: String::new(),
        }
    }

    pub async fn acquire(&mut self) {
        let mut standby = Standby { index: 0, unchanged_since: Instant::now() };
        let mut namespaces = self.source.state.namespaces.subscribe();
        loop {
            namespaces.mark_unchanged();
            let outcome = self.try_each_namespace(&mut standby).await;
            let is_reachable =
                matches!(outcome, Ok(_) | Err(ReconcileError::Client(ClientError::Conflict)));
            self.source.settings.metrics.update(|it| it.reaches_target = is_reachable);
            if is_reachable {
                self.watcher.restarter.note_answer();
            }
            let next_check = match outcome {
                Ok(None) => return,
                Ok(Some(next_check)) => next_check,
                Err(_) if is_reachable => Instant::now(),
                // The source may yet name a namespace in which the token has rights.
                Err(ReconcileError::Client(ClientError::Denied { .. }))
                    if self.source.state.is_unread() =>
                {
                    Instant::now() + ASK_EVERY
                }
                Err(error) => {
                    self.report_once(
                        Event::Warning,
                        format!("cannot take the source's lock: {error}"),
                    );
                    // The holder could not have answered during the outage either, so its time
                    // starts again.
                    standby.index = 0;
                    self.watcher.restarter.restart_if_dead().await;
                    Instant::now() + ASK_EVERY
                }
            };
            sleep(MIN_DELAY).await;
            tokio::select! {
                _ = timeout_at(next_check, self.changes.next()) => {}
                _ = namespaces.changed() => {}
            }
        }
    }

    /// A token need have rights only in the namespaces that the source uses.
    async fn try_each_namespace(
        &mut self,
        standby: &mut Standby,
    ) -> Result<Option<Instant>, ReconcileError> {
        let mut others = self.source.state.namespaces.borrow().clone().into_iter();
        self.namespace.clone_from(&self.source.namespace);
        loop {
            let outcome = self.try_to_take(standby).await;
            match others.next() {
                Some(next)
                    if matches!(
                        outcome,
                        Err(ReconcileError::Client(ClientError::Denied { .. }))
                    ) =>
                {
                    self.namespace = next
                }
                _ => return outcome,
            }
        }
    }

    /// Returns when to check again, or `None` once this watcher has the lock.
    async fn try_to_take(
        &mut self,
        standby: &mut Standby,
    ) -> Result<Option<Instant>, ReconcileError> {
        let identity = &self.watcher.identity;
        let state = self.read().await?;
        if state.index != standby.index {
            *standby = Standby { index: state.index, unchanged_since: Instant::now() };
        }
        let next_check =
            standby.unchanged_since + if state.awaits_answer { ANSWER_TIMEOUT } else { ASK_EVERY };
        let is_due = next_check <= Instant::now();
        let is_silent = is_due && state.awaits_answer;
        let other = state.holder.clone().filter(|holder| holder != identity);
        match &other {
            Some(other) if !other.has_died() && !is_silent => {
                let LockHolder { host, pid, .. } = other;
                self.report_once(
                    Event::Info,
                    format!("standing by: process {pid} on {host} reconciles this source"),
                );
                if is_due {
                    self.write(&LockState { awaits_answer: true, ..state }).await?;
                }
                Ok(Some(next_check))
            }
            _ => {
                self.write(&LockState {
                    holder: Some(identity.clone()),
                    awaits_answer: false,
                    ..state
                })
                .await?;
                if let Some(LockHolder { host, pid, .. }) = other {
                    self.report_once(
                        Event::Info,
                        format!("taking over from process {pid} on {host}, which is gone"),
                    );
                } else if !self.last_message.is_empty() {
                    self.report_once(
                        Event::Info,
                        "taking over: the source's lock is free".to_owned(),
                    );
                }
                Ok(None)
            }
        }
    }

    /// Answers the standbys' questions, and publishes for `status` what keeps the source back. It
    /// returns when this watcher has lost the lock.
    pub async fn hold(&mut self, source: &SourceState) {
        let (mut staleness, mut refusals) =
            (source.staleness.subscribe(), source.refused.subscribe());
        loop {
            let (current, refused) =
                (staleness.borrow_and_update().clone(), refusals.borrow_and_update().clone());
            // The controller reports a target that cannot be reached, so errors are ignored here.
            let is_settled = match self.read().await {
                Ok(state) if state.holder.as_ref() != Some(&self.watcher.identity) => {
                    return self.report_once(
                        Event::Warning,
                        "this watcher no longer has the source's lock".to_owned(),
                    );
                }
                Ok(state)
                    if !state.awaits_answer
                        && state.staleness == current
                        && state.refused == refused =>
                {
                    true
                }
                Ok(state) => self
                    .write(&LockState {
                        awaits_answer: false,
                        staleness: current,
                        refused,
                        ..state
                    })
                    .await
                    .is_ok(),
                Err(_) => false,
            };
            tokio::select! {
                _ = staleness.changed() => {}
                _ = refusals.changed() => {}
                () = async { sleep(MIN_DELAY).await; self.changes.next().await } => {}
                () = sleep(ANSWER_TIMEOUT / 5), if !is_settled => {}
            }
        }
    }

    /// If this fails, the next watcher finds out for itself that we are gone.
    pub async fn release(&self) {
        let release = async {
            let state = self.read().await.ok()?;
            state.holder.as_ref().filter(|holder| **holder == self.watcher.identity)?;
            self.watcher.client.delete_variable(&state.to_variable()).await.ok()
        };
        let _ = timeout(RELEASE_TIMEOUT, release).await;
    }

    async fn read(&self) -> Result<LockState, ReconcileError> {
        let unheld = LockState::unheld(&self.source.owner, &self.namespace);
        let variable = self.watcher.client.variable(&unheld.to_variable()).await?;
        Ok(variable.as_ref().map(LockState::from_variable).transpose()?.unwrap_or(unheld))
    }

    async fn write(&self, state: &LockState) -> Result<u64, ClientError> {
        self.watcher.client.put_variable(&state.to_variable()).await
    }

    fn report_once(&mut self, kind: fn(Redacted) -> Event, text: String) {
        if self.last_message != text {
            self.last_message.clone_from(&text);
            let events = &self.source.settings.events;
            events.send(kind(events.redactor.redact(text)));
        }
    }
}
