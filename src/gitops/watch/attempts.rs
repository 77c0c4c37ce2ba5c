//! Tracks which steps are running, and how long a step that failed waits before it is made again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::gitops::plan::{AttemptId, Plan};
use crate::gitops::reconcile::RolloutResult;
use crate::host::Backoff;
use crate::model::ResourceKey;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Attempts {
    pub running: BTreeMap<ResourceKey, AttemptId>,
    failed: BTreeMap<ResourceKey, FailedAttempt>,
    newly_held: BTreeSet<ResourceKey>,
}

struct FailedAttempt {
    attempt: AttemptId,
    backoff: Backoff,
    until: Instant,
}

impl Attempts {
    pub fn succeed(&mut self, key: &ResourceKey) {
        self.running.remove(key);
        self.failed.remove(key);
    }

    /// The jobs whose attempts have failed in a way that holds them, since the last call.
    pub fn take_newly_held(&mut self) -> BTreeSet<ResourceKey> {
        std::mem::take(&mut self.newly_held)
    }

    /// Records how a step ended. Returns the delay before the next attempt, if there will be one to
    /// announce.
    pub fn finish(&mut self, key: &ResourceKey, result: &RolloutResult) -> Option<Duration> {
        let attempt = self.running.remove(key)?;
        let is_held = matches!(result, RolloutResult::Failed(failure) if !failure.transient)
            && attempt != AttemptId::Verify;
        match result {
            RolloutResult::Skipped { .. }
            | RolloutResult::Outdated
            | RolloutResult::Superseded
            | RolloutResult::Interrupted(_) => return None,
            // A held spec is not retried anyway, and `resume` must take effect without a delay.
            _ if result.is_done() || is_held => {
                self.succeed(key);
                self.newly_held.extend(is_held.then(|| key.clone()));
                return None;
            }
            _ => {}
        }
        let earlier = self.failed.remove(key).filter(|it| it.attempt == attempt);
        let mut backoff = earlier
            .map_or_else(|| Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY), |it| it.backoff);
        let pause = backoff.next_delay();
        self.failed
            .insert(key.clone(), FailedAttempt { attempt, backoff, until: Instant::now() + pause });
        (!matches!(result, RolloutResult::AwaitsPromotion)).then_some(pause)
    }

    /// Forgets the failures of attempts that the plan no longer makes.
    pub fn forget_all_but(&mut self, plan: &Plan) {
        self.failed.retain(|key, failed| {
            // Blocked bookkeeping is left out of a plan, so it is kept until its pause is over.
            let is_pausing =
                failed.attempt == AttemptId::Bookkeeping && failed.until > Instant::now();
            is_pausing
                || plan.steps.iter().any(|it| it.key == *key && it.attempt() == failed.attempt)
        });
    }

    pub fn end_pauses(&mut self) {
        self.failed.values_mut().for_each(|failed| failed.until = Instant::now());
    }

    /// The attempts that are still backing off.
    pub fn deferred(&self) -> BTreeMap<ResourceKey, AttemptId> {
        self.waiting().map(|(key, failed)| (key.clone(), failed.attempt.clone())).collect()
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.waiting().map(|(_, failed)| failed.until).min()
    }

    fn waiting(&self) -> impl Iterator<Item = (&ResourceKey, &FailedAttempt)> {
        self.failed.iter().filter(|(_, failed)| failed.until > Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobKey, Redacted};

    #[tokio::test(start_paused = true)]
    async fn the_pause_doubles_to_its_cap_and_a_success_ends_it() {
        let key = ResourceKey::from(&JobKey::new("default", "web"));
        let mut attempts = Attempts::default();
        let mut finish = |result: RolloutResult| {
            attempts.running.insert(key.clone(), AttemptId::Remove);
            attempts.finish(&key, &result).map(|pause| pause.as_secs())
        };
        let unplaced = || RolloutResult::Unplaced(Redacted::default());
        let pauses: Vec<_> = (0..8).filter_map(|_| finish(unplaced())).collect();
        assert_eq!(pauses, [15, 30, 60, 120, 240, 480, 900, 900]);
        assert_eq!(finish(RolloutResult::Done(Redacted::default())), None);
        assert_eq!(finish(unplaced()), Some(15));
    }
}
