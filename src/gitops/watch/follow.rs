//! Reads the source whenever it may have changed, and publishes each good revision.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::lock::Staleness;
use super::{Notice, Reading, Shared, Unusable, Watcher};
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::Event;
use crate::model::Time;

/// How long a remembered revision waits for the source to give a fresh one.
const FIRST_READ_PATIENCE: Duration = Duration::from_secs(10);

impl Watcher {
    pub(super) async fn follow_source(&self, shared: &Shared, mut remembered: Option<Reading>) {
        let mut failures = 0;
        loop {
            let after_record = shared.newest_record.load(Ordering::Relaxed);
            let mut read = std::pin::pin!(self.read());
            let outcome = match tokio::time::timeout(FIRST_READ_PATIENCE, &mut read).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    self.fall_back(shared, remembered.take());
                    read.await
                }
            };
            let is_unreachable = matches!(outcome, Err(Unusable::Unreachable(_)));
            failures = if is_unreachable { failures + 1 } else { 0 };
            match outcome {
                Ok(intent) => {
                    remembered = None;
                    let reading = Reading { intent: intent.into(), at: Time::now(), after_record };
                    self.accept(shared, reading).await;
                }
                Err(Unusable::Invalid(why) | Unusable::Unreachable(why)) => {
                    self.fall_back(shared, remembered.take());
                    self.go_stale(shared, self.host.scrub(&why));
                }
            }
            self.triggers.next(failures).await;
        }
    }

    async fn read(&self) -> Result<Intent, Unusable> {
        loop {
            if let Some(busy) = self.triggers.wait_until_git_is_done().await {
                return Err(Unusable::Invalid(format!("git is in the middle of {busy}")));
            }
            let loaded = self.host.load().await;
            // If git began to change the files meanwhile, they were no one revision's.
            if !self.triggers.is_busy() {
                return loaded;
            }
        }
    }

    async fn accept(&self, shared: &Shared, reading: Reading) {
        self.vitals.update(|it| (it.source_read_at, it.is_stale) = (Some(reading.at), false));
        if shared.staleness.send_if_modified(|staleness| staleness.take().is_some()) {
            let news = "the source can be used again";
            (self.events)(Event::Info(news.to_owned()));
            self.host.notice(Notice::Recovery(news.to_owned()));
        }
        let is_new = shared.reading.send_if_modified(|current| {
            current.replace(reading.clone()).is_none_or(|before| {
                before.after_record != reading.after_record || before.intent != reading.intent
            })
        });
        self.host.remember(&reading, is_new).await;
    }

    fn fall_back(&self, shared: &Shared, remembered: Option<Reading>) {
        if let Some(reading) = remembered {
            self.vitals.update(|it| it.source_read_at = Some(reading.at));
            shared.reading.send_replace(Some(reading));
        }
    }

    fn go_stale(&self, shared: &Shared, why: String) {
        self.vitals.update(|it| {
            it.is_stale = true;
            it.failed_reads += 1;
        });
        if shared.staleness.borrow().as_ref().is_some_and(|known| known.has_cause(&why)) {
            return;
        }
        let in_force = shared.reading.borrow().as_ref().map(|it| (Arc::clone(&it.intent), it.at));
        let effect = match in_force {
            Some(_) => "the last good revision stays in force",
            None => "nothing is changed until it can be used",
        };
        let warning = format!("{why}; {effect}");
        let revision = in_force.as_ref().and_then(|(intent, _)| intent.revision());
        shared.staleness.send_replace(Some(Staleness::new(
            &why,
            revision,
            in_force.map(|it| it.1),
        )));
        (self.events)(Event::Warning(warning.clone()));
        self.host.notice(Notice::Trouble(warning));
    }
}
