//! The timeout, the interrupt and the progress that all the waits of one command share.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::error::{PassError, ReconcileError};
use super::event::{Event, Events, Progress, RolloutResult, Subject};
use crate::api::client::Client;
use crate::model::{Nanos, Redacted, ResourceKey};

/// How long the target may be unreachable. It is long enough for an agent's restart or an election.
pub(super) const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub timeout: Nanos,
    pub placement_timeout: Nanos,
}

impl Timeouts {
    pub const DEFAULT: Self =
        Self { timeout: Nanos::from_mins(15), placement_timeout: Nanos::from_secs(15) };
}

/// Waits for jobs, within one timeout that all of its waits share.
#[derive(Clone)]
pub struct Waiter {
    pub client: Client,
    pub events: Events,
    pub interrupt: CancellationToken,
    deadline: Instant,
    pub(super) placement_timeout: Duration,
    /// The step whose progress the waits are shown as, if that is not the job's own.
    dependent: Option<ResourceKey>,
}

impl Waiter {
    /// The timeout starts now.
    pub fn new(
        client: Client,
        timeouts: Timeouts,
        events: Events,
        interrupt: CancellationToken,
    ) -> Self {
        let deadline = Instant::now() + timeouts.timeout.to_std();
        Self {
            client,
            events,
            interrupt,
            deadline,
            placement_timeout: timeouts.placement_timeout.to_std(),
            dependent: None,
        }
    }

    /// The same timeout and interrupt, with events that go elsewhere.
    pub fn with_events(&self, events: Events) -> Self {
        Self { events, ..self.clone() }
    }

    /// The same, for no longer than `limit` from now.
    pub fn within(self, limit: Nanos) -> Self {
        Self { deadline: self.deadline.min(Instant::now() + limit.to_std()), ..self }
    }

    pub(super) fn on_behalf_of(&self, dependent: ResourceKey) -> Self {
        Self { dependent: Some(dependent), ..self.clone() }
    }

    pub(super) fn redact(&self, text: impl Display) -> Redacted {
        self.events.redactor.redact(text)
    }

    pub fn subject(&self, key: impl Into<ResourceKey>) -> Subject {
        Subject::new(key, &self.events.redactor)
    }

    pub(super) fn done(&self, state: impl Display) -> RolloutResult {
        RolloutResult::Done(self.redact(state))
    }

    pub(super) fn error(&self, error: impl Into<ReconcileError>) -> RolloutResult {
        RolloutResult::Error(PassError::new(error, &self.events.redactor))
    }

    pub(super) fn show(&self, key: impl Into<ResourceKey>, mut progress: Progress) {
        let mut key = key.into();
        if let Some(dependent) = self.dependent.clone() {
            let earlier = std::mem::replace(&mut key, dependent);
            progress.doing = format!("waiting for {earlier}, which is {}", progress.doing);
        }
        let progress = progress.redacted(&self.events.redactor);
        self.events.send(Event::Progress { subject: self.subject(key), progress });
    }

    /// After an interrupt or the timeout, this is the result for a step that has not started.
    pub fn reason_to_stop(&self) -> Option<RolloutResult> {
        let untouched = self.redact("not submitted");
        if self.interrupt.is_cancelled() {
            return Some(RolloutResult::Interrupted(untouched));
        }
        (Instant::now() >= self.deadline).then_some(RolloutResult::TimedOut(untouched))
    }

    /// Runs `work` until the timeout or an interrupt. `work` keeps its argument up to date with
    /// what it is waiting for, and the result then reports that.
    pub async fn with_timeout(
        &self,
        work: impl AsyncFnOnce(&mut String) -> RolloutResult,
    ) -> RolloutResult {
        let mut waiting_for = "waiting for the target's first answer".to_owned();
        let cut_short = tokio::select! {
            biased;
            result = work(&mut waiting_for) => return result,
            () = self.interrupt.cancelled() => RolloutResult::Interrupted,
            () = tokio::time::sleep_until(self.deadline) => RolloutResult::TimedOut,
        };
        cut_short(self.redact(waiting_for))
    }
}
