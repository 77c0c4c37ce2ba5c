//! Which steps are running, and how long one that went badly waits for its next turn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::gitops::plan::{self, Action, Intent, Observed, Step};
use crate::gitops::reconcile::Verdict;
use crate::model::JobKey;

const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(15 * 60);

/// What a step is an attempt at: the spec's hash, or `None` for a removal.
pub type Attempt = Option<String>;

pub fn attempt(step: &Step) -> Attempt {
    (!matches!(step.action, Action::Remove | Action::Release))
        .then(|| step.record.spec_hash.clone())
}

#[derive(Default)]
pub struct Attempts {
    pub running: BTreeMap<JobKey, Attempt>,
    failed: BTreeMap<JobKey, BackOff>,
}

struct BackOff {
    attempt: Attempt,
    pause: Duration,
    until: Instant,
}

impl Attempts {
    /// The pause before the next attempt, if one is worth announcing.
    pub fn conclude(&mut self, job: &JobKey, verdict: &Verdict) -> Option<Duration> {
        let attempt = self.running.remove(job)?;
        if matches!(
            verdict,
            Verdict::Skipped { .. } | Verdict::Superseded | Verdict::Interrupted(_)
        ) {
            return None;
        }
        let earlier = self.failed.remove(job);
        if verdict.is_done() {
            return None;
        }
        let pause = earlier.map_or(FIRST_RETRY, |earlier| (earlier.pause * 2).min(LONGEST_RETRY));
        self.failed.insert(job.clone(), BackOff { attempt, pause, until: Instant::now() + pause });
        let is_open = !matches!(verdict, Verdict::Failed(failure) if !failure.passing);
        (is_open && !matches!(verdict, Verdict::AwaitsPromotion)).then_some(pause)
    }

    /// Drops the pauses that no longer apply, and names the jobs that are still in one.
    pub fn deferred(&mut self, intent: &Intent, observed: &Observed) -> BTreeSet<JobKey> {
        self.failed.retain(|job, back_off| {
            let (wanted, record) = (intent.jobs.get(job), observed.records.get(job));
            let in_sync = wanted.zip(record).zip(observed.jobs.get(job));
            let in_sync = in_sync.is_some_and(|((wanted, record), stub)| {
                plan::proves_in_sync(record, &intent.owner, wanted, stub)
            });
            // A hold needs no pause besides, and `resume` must act at once.
            let is_held = record.is_some_and(|it| {
                it.standing.hold().is_some() && Some(&it.spec_hash) == back_off.attempt.as_ref()
            });
            let is_same = wanted.map(|wanted| &wanted.spec_hash) == back_off.attempt.as_ref();
            is_same && !in_sync && !is_held && (wanted.is_some() || record.is_some())
        });
        self.waiting().map(|(job, _)| job.clone()).collect()
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.waiting().map(|(_, back_off)| back_off.until).min()
    }

    fn waiting(&self) -> impl Iterator<Item = (&JobKey, &BackOff)> {
        self.failed.iter().filter(|(_, back_off)| back_off.until > Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pause_doubles_to_its_cap_and_a_success_ends_it() {
        let (job, mut attempts) = (JobKey::new("default", "web"), Attempts::default());
        let mut conclude = |verdict: Verdict| {
            attempts.running.insert(job.clone(), None);
            attempts.conclude(&job, &verdict).map(|pause| pause.as_secs())
        };
        let pauses: Vec<_> =
            (0..8).filter_map(|_| conclude(Verdict::Unplaced(String::new()))).collect();
        assert_eq!(pauses, [15, 30, 60, 120, 240, 480, 900, 900]);
        assert_eq!(conclude(Verdict::Done(String::new())), None);
        assert_eq!(conclude(Verdict::Unplaced(String::new())), Some(15));
    }
}
