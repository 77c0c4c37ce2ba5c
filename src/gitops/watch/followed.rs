//! Takes each read of one source, and publishes its good revisions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::loader::{Reading, SourceError};
use super::losses::{GRACE, Losses, Part, Verdict};
use super::notice::Notice;
use super::revision::GoodRevision;
use super::watcher::WatchedSource;
use crate::gitops::lock_state::Staleness;
use crate::model::{Nanos, Redacted, Time};

pub struct Followed {
    pub source: Arc<WatchedSource>,
    /// It is put in force if the first read fails or is slow.
    remembered: Option<GoodRevision>,
    pub losses: Losses,
    /// The index of the newest record that had been seen when the read began.
    after_record: u64,
    /// Whether its own trouble has been reported, so that its end is too.
    has_told: bool,
}

impl Followed {
    pub fn new(source: Arc<WatchedSource>, remembered: Option<GoodRevision>) -> Self {
        remembered
            .iter()
            .for_each(|revision| revision.intent.share_secrets(&source.settings.events.redactor));
        let remembered = remembered.filter(|it| it.intent.owner == source.owner);
        let after_record = source.state.newest_record.load(Ordering::Relaxed);
        Self { source, remembered, losses: Losses::default(), after_record, has_told: false }
    }

    pub fn begin_read(&mut self) {
        self.after_record = self.source.state.newest_record.load(Ordering::Relaxed);
    }

    /// With `is_told`, the source that lists this one has reported the same error.
    pub async fn take(
        &mut self,
        outcome: Result<Reading, SourceError>,
        began: Instant,
        is_told: bool,
    ) {
        if outcome.is_err() {
            // A read that failed does not show what the source lacks.
            self.losses = Losses::default();
        }
        match outcome.and_then(|reading| self.consider(reading, began)) {
            Ok(Some(revision)) => {
                self.remembered = None;
                self.publish(revision).await;
            }
            Ok(None) => {}
            Err(SourceError::Invalid(why) | SourceError::Unreachable(why)) => {
                self.fall_back();
                self.mark_stale(self.source.settings.events.redactor.redact(why), is_told);
            }
        }
    }

    /// Returns the revision to put in force, or `None` while a loss has yet to be confirmed.
    fn consider(
        &mut self,

        Reading { desired, intent }: Reading,
        began: Instant,
    ) -> Result<Option<GoodRevision>, SourceError> {
        let has_settings = desired.settings.has_content;
        let verdict = if desired.revision.is_from_disk {
            let in_force = self.source.state.revision.borrow().clone();
            let had = in_force.as_ref().map(|it| Part::all_of(&it.intent, it.has_settings));
            let lost = &had.unwrap_or_default() - &Part::all_of(&intent, has_settings);
            self.losses.judge(lost, in_force.is_some_and(|it| it.may_remove), began, Instant::now())
        } else {
            Verdict::Accept { may_remove: true }
        };
        match verdict {
            Verdict::Hold { newly_lost } => {
                self.report_loss(&newly_lost);
                Ok(None)
            }
            Verdict::Accept { may_remove } => {
                self.source.check.accept(&desired, &self.source.owner)?;
                let (intent, read_at, after_record) =
                    (intent.into(), Time::now(), self.after_record);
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
        self.source.settings.events.info(line);
    }

    async fn publish(&mut self, revision: GoodRevision) {
        self.source
            .settings
            .metrics
            .update(|it| (it.source_read_at, it.is_stale) = (Some(revision.read_at), false));
        if self.source.state.staleness.send_if_modified(|staleness| staleness.take().is_some())
            && std::mem::take(&mut self.has_told)
        {
            let message = "the source can be used again";
            self.source.settings.events.info(message);
            self.source
                .settings
                .notices
                .send(Notice::Recovery(self.source.settings.events.redactor.redact(message)));
        }
        let is_new = self.source.state.revision.send_if_modified(|current| {
            current.replace(revision.clone()).is_none_or(|before| {
                before.after_record != revision.after_record
                    || before.may_remove != revision.may_remove
                    || before.has_settings != revision.has_settings
                    || before.intent != revision.intent
            })
        });
        if let Some(last_good) = &self.source.last_good {
            last_good.save(&revision, is_new, &self.source.settings.events).await;
        }
    }

    pub fn fall_back(&mut self) {
        if let Some(revision) = self.remembered.take() {
            self.source.settings.metrics.update(|it| it.source_read_at = Some(revision.read_at));
            self.source.state.revision.send_replace(Some(revision));
        }
    }

    fn mark_stale(&mut self, why: Redacted, is_told: bool) {
        self.source.settings.metrics.update(|it| {
            it.is_stale = true;
            it.failed_reads += 1;
        });
        if self.source.state.staleness.borrow().as_ref().is_some_and(|known| known.has_cause(&why))
        {
            return;
        }
        let in_force = self
            .source
            .state
            .revision
            .borrow()
            .as_ref()
            .map(|it| (Arc::clone(&it.intent), it.read_at));
        let effect = match in_force {
            Some(_) => "the last good revision stays in force",
            None => "nothing is changed until it can be used",
        };
        let warning = self.source.settings.events.redactor.redact(format!("{why}; {effect}"));
        let revision = in_force.as_ref().and_then(|(intent, _)| intent.revision());
        self.source.state.staleness.send_replace(Some(Staleness::new(
            &why,
            revision,
            in_force.map(|it| it.1),
        )));
        if !is_told {
            self.has_told = true;
            self.source.settings.events.warn(&warning);
            self.source.settings.notices.send(Notice::Problem(warning));
        }
    }
}
