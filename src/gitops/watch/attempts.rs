//! Tracks which steps are running, and how long a job whose step failed waits before it is retried.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::gitops::plan::{self, Action, Intent, Observed, Step};
use crate::gitops::reconcile::RolloutResult;
use crate::host::Backoff;
use crate::model::JobKey;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15 * 60);

/// What a step is an attempt at: the spec's hash, or `None` for a removal.
pub type Attempt = Option<String>;

pub fn attempt(step: &Step) -> Attempt {
    (!matches!(step.action, Action::Remove | Action::Release))
        .then(|| step.record.spec_hash.clone())
}

#[derive(Default)]
pub struct Attempts {
    pub running: BTreeMap<JobKey, Attempt>,
    failed: BTreeMap<JobKey, FailedAttempt>,
}

struct FailedAttempt {
    attempt: Attempt,
    backoff: Backoff,
    until: Instant,
}

impl Attempts {
    /// Records how a step ended. Returns the delay before the next attempt, if there will be one to
    /// announce.
    pub fn finish(&mut self, job: &JobKey, result: &RolloutResult) -> Option<Duration> {
        let attempt = self.running.remove(job)?;
        if matches!(
            result,
            RolloutResult::Skipped { .. }
                | RolloutResult::Superseded
                | RolloutResult::Interrupted(_)
        ) {
            return None;
        }
        let earlier = self.failed.remove(job);
        if result.is_done() {
            return None;
        }
        let mut backoff = earlier
            .map_or_else(|| Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY), |it| it.backoff);
        let pause = backoff.next_delay();
        self.failed
            .insert(job.clone(), FailedAttempt { attempt, backoff, until: Instant::now() + pause });
        let is_retried = !matches!(result, RolloutResult::Failed(failure) if !failure.transient);
        (is_retried && !matches!(result, RolloutResult::AwaitsPromotion)).then_some(pause)
    }

    /// Forgets the failures that no longer apply, and returns the jobs that are still backing off.
    pub fn deferred(&mut self, intent: &Intent, observed: &Observed) -> BTreeSet<JobKey> {
        self.failed.retain(|job, failed| {
            let (wanted, record) = (intent.jobs.get(job), observed.records.get(job));
            let in_sync = wanted.zip(record).zip(observed.jobs.get(job));
            let in_sync = in_sync.is_some_and(|((wanted, record), stub)| {
                plan::proves_in_sync(record, &intent.owner, wanted, stub)
            });
            // A held spec is not retried anyway, and `resume` must take effect without a delay.
            let is_held = record.is_some_and(|it| {
                it.phase.hold_reason().is_some() && Some(&it.spec_hash) == failed.attempt.as_ref()
            });
            let is_same = wanted.map(|wanted| &wanted.spec_hash) == failed.attempt.as_ref();
            is_same && !in_sync && !is_held && (wanted.is_some() || record.is_some())
        });
        self.waiting().map(|(job, _)| job.clone()).collect()
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.waiting().map(|(_, failed)| failed.until).min()
    }

    fn waiting(&self) -> impl Iterator<Item = (&JobKey, &FailedAttempt)> {
        self.failed.iter().filter(|(_, failed)| failed.until > Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pause_doubles_to_its_cap_and_a_success_ends_it() {
        let (job, mut attempts) = (JobKey::new("default", "web"), Attempts::default());
        let mut finish = |result: RolloutResult| {
            attempts.running.insert(job.clone(), None);
            attempts.finish(&job, &result).map(|pause| pause.as_secs())
        };
        let pauses: Vec<_> =
            (0..8).filter_map(|_| finish(RolloutResult::Unplaced(String::new()))).collect();
        assert_eq!(pauses, [15, 30, 60, 120, 240, 480, 900, 900]);
        assert_eq!(finish(RolloutResult::Done(String::new())), None);
        assert_eq!(finish(RolloutResult::Unplaced(String::new())), Some(15));
    }
}
