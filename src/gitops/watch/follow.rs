//! Reads the source whenever it may have changed, and publishes each good revision.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::loader::{Reading, SourceError};
use super::losses::{GRACE, Losses, Part, Verdict};
use super::notice::Notice;
use super::revision::{GoodRevision, SourceState};
use super::watcher::Watcher;
use crate::gitops::lock_state::Staleness;
use crate::model::{Nanos, Redacted, Time};

/// How long the first read may take before the remembered revision is put in force.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

impl Watcher {
    pub(super) async fn follow_source(
        &self,
        source_state: &SourceState,
        remembered: Option<GoodRevision>,
    ) {
        remembered
            .iter()
            .for_each(|revision| revision.intent.share_secrets(&self.settings.events.redactor));
        let mut remembered = remembered.filter(|it| it.intent.owner == self.unheld_lock.owner);
        let (mut backoff, mut losses) = (self.triggers.backoff(), Losses::default());
        loop {
            let began = Instant::now();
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
                self.settings.interval
            };
            let revision = match outcome {
                Ok(reading) => {
                    self.consider(source_state, &mut losses, reading, began, after_record)
                }
                Err(error) => {
                    // A read that failed does not show what the source lacks.
                    losses = Losses::default();
                    Err(error)
                }
            };
            match revision {
                Ok(Some(revision)) => {
                    remembered = None;
                    self.publish(source_state, revision).await;
                }
                Ok(None) => {}
                Err(SourceError::Invalid(why) | SourceError::Unreachable(why)) => {
                    self.fall_back(source_state, remembered.take());
                    self.mark_stale(source_state, self.settings.events.redactor.redact(why));
                }
            }
            self.triggers.wait(delay, losses.next_read(began)).await;
        }
    }

    /// Returns the revision to put in force, or `None` while a loss has yet to be confirmed.
    fn consider(
        &self,
        source_state: &SourceState,
        losses: &mut Losses,
        Reading { desired, intent }: Reading,
        began: Instant,
        after_record: u64,
    ) -> Result<Option<GoodRevision>, SourceError> {
        let has_settings = desired.settings.has_content;
        let verdict = if desired.revision.is_from_disk {
            let in_force = source_state.revision.borrow().clone();
            let had = in_force.as_ref().map(|it| Part::all_of(&it.intent, it.has_settings));
            let lost = &had.unwrap_or_default() - &Part::all_of(&intent, has_settings);
            losses.judge(lost, in_force.is_some_and(|it| it.may_remove), began, Instant::now())
        } else {
            Verdict::Accept { may_remove: true }
        };
        match verdict {
            Verdict::Hold { newly_lost } => {
                self.report_loss(&newly_lost);
                Ok(None)
            }
            Verdict::Accept { may_remove } => {
                self.loader.accept(&desired, &self.unheld_lock.owner)?;
                let (intent, read_at) = (intent.into(), Time::now());
                Ok(Some(GoodRevision { intent, read_at, after_record, may_remove, has_settings }))
            }
        }
    }

    fn report_loss(&self, lost: &[Part]) {
        let what = match lost {
            [] => return,
            [only] => format!("{only} is"),
            [first, more @ ..] => format!("{first} and {} more are", more.len()),
        };
        let grace = Nanos::from(GRACE);
        let line = format!("{what} gone from the source; waiting {grace} to see if that lasts");
        self.settings.events.info(line);
    }

    async fn read(&self) -> Result<Reading, SourceError> {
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
        self.settings
            .metrics
            .update(|it| (it.source_read_at, it.is_stale) = (Some(revision.read_at), false));
        if source_state.staleness.send_if_modified(|staleness| staleness.take().is_some()) {
            let message = "the source can be used again";
            self.settings.events.info(message);
            self.settings
                .notices
                .send(Notice::Recovery(self.settings.events.redactor.redact(message)));
        }
        let is_new = source_state.revision.send_if_modified(|current| {
            current.replace(revision.clone()).is_none_or(|before| {
                before.after_record != revision.after_record
                    || before.may_remove != revision.may_remove
                    || before.has_settings != revision.has_settings
                    || before.intent != revision.intent
            })
        });
        if let Some(last_good) = &self.last_good {
            last_good.save(&revision, is_new, &self.settings.events).await;
        }
    }

    fn fall_back(&self, source_state: &SourceState, remembered: Option<GoodRevision>) {
        if let Some(revision) = remembered {
            self.settings.metrics.update(|it| it.source_read_at = Some(revision.read_at));
            source_state.revision.send_replace(Some(revision));
        }
    }

    fn mark_stale(&self, source_state: &SourceState, why: Redacted) {
        self.settings.metrics.update(|it| {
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
        let warning = self.settings.events.redactor.redact(format!("{why}; {effect}"));
        let revision = in_force.as_ref().and_then(|(intent, _)| intent.revision());
        source_state.staleness.send_replace(Some(Staleness::new(
            &why,
            revision,
            in_force.map(|it| it.1),
        )));
        self.settings.events.warn(&warning);
        self.settings.notices.send(Notice::Problem(warning));
    }
}
