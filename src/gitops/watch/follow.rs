//! Reads the source whenever it may have changed, and publishes each good revision.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::loader::SourceError;
use super::lock_state::Staleness;
use super::notice::Notice;
use super::revision::{GoodRevision, SourceState};
use super::watcher::Watcher;
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::Event;
use crate::model::Time;

/// How long the first read may take before the remembered revision is put in force.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

impl Watcher {
    pub(super) async fn follow_source(
        &self,
        source_state: &SourceState,
        mut remembered: Option<GoodRevision>,
    ) {
        let mut backoff = self.triggers.backoff();
        loop {
            let after_record = source_state.newest_record.load(Ordering::Relaxed);
            let mut read = std::pin::pin!(self.read());
            let outcome = match tokio::time::timeout(FIRST_READ_TIMEOUT, &mut read).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.fall_back(source_state, remembered.take());
                    read.await
                }
            };
            let is_unreachable = matches!(outcome, Err(SourceError::Unreachable(_)));
            let delay = if is_unreachable {
                backoff.next_delay()
            } else {
                backoff.reset();
                self.interval
            };
            match outcome {
                Ok(intent) => {
                    remembered = None;
                    let revision =
                        GoodRevision { intent: intent.into(), read_at: Time::now(), after_record };
                    self.publish(source_state, revision).await;
                }
                Err(SourceError::Invalid(why) | SourceError::Unreachable(why)) => {
                    self.fall_back(source_state, remembered.take());
                    self.mark_stale(source_state, self.loader.redact(&why));
                }
            }
            self.triggers.wait(delay).await;
        }
    }

    async fn read(&self) -> Result<Intent, SourceError> {
        loop {
            if let Some(busy) = self.triggers.wait_until_git_is_done().await {
                return Err(SourceError::Invalid(format!("git is in the middle of {busy}")));
            }
            let loaded = self.loader.load().await;
            // If git began to change the files meanwhile, they may be a mix of two revisions.
            if !self.triggers.is_busy() {
                return loaded;
            }
        }
    }

    async fn publish(&self, source_state: &SourceState, revision: GoodRevision) {
        self.metrics
            .update(|it| (it.source_read_at, it.is_stale) = (Some(revision.read_at), false));
        if source_state.staleness.send_if_modified(|staleness| staleness.take().is_some()) {
            let message = "the source can be used again";
            (self.events)(Event::Info(message.to_owned()));
            self.notices.send(Notice::Recovery(message.to_owned()));
        }
        let is_new = source_state.revision.send_if_modified(|current| {
            current.replace(revision.clone()).is_none_or(|before| {
                before.after_record != revision.after_record || before.intent != revision.intent
            })
        });
        if let Some(last_good) = &self.last_good {
            last_good.save(&revision, is_new, &self.events).await;
        }
    }

    fn fall_back(&self, source_state: &SourceState, remembered: Option<GoodRevision>) {
        if let Some(revision) = remembered {
            self.metrics.update(|it| it.source_read_at = Some(revision.read_at));
            source_state.revision.send_replace(Some(revision));
        }
    }

    fn mark_stale(&self, source_state: &SourceState, why: String) {
        self.metrics.update(|it| {
            it.is_stale = true;
            it.failed_reads += 1;
        });
        if source_state.staleness.borrow().as_ref().is_some_and(|known| known.has_cause(&why)) {
            return;
        }
        let in_force =
            source_state.revision.borrow().as_ref().map(|it| (Arc::clone(&it.intent), it.read_at));
        let effect = match in_force {
            Some(_) => "the last good revision stays in force",
            None => "nothing is changed until it can be used",
        };
        let warning = format!("{why}; {effect}");
        let revision = in_force.as_ref().and_then(|(intent, _)| intent.revision());
        source_state.staleness.send_replace(Some(Staleness::new(
            &why,
            revision,
            in_force.map(|it| it.1),
        )));
        (self.events)(Event::Warning(warning.clone()));
        self.notices.send(Notice::Problem(warning));
    }
}
