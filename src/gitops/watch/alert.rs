//! Decides when a change in one job's health is worth a notification: once when it turns bad, once when
//! it has recovered, and ever more rarely while it flaps.

use std::time::Duration;

use tokio::time::Instant;

/// A restart by hand or a drain leaves a job short for a moment, and is no trouble.
const TROUBLE_AFTER: Duration = Duration::from_secs(5);
/// How long a job must stay healthy, by how often it has turned bad within `MEMORY`.
const RECOVERY_AFTER: [Duration; 4] = [
    Duration::from_secs(3),
    Duration::from_mins(1),
    Duration::from_mins(5),
    Duration::from_mins(15),
];
const MEMORY: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Good,
    /// It is neither, as during a rollout.
    Undecided,
    Bad {
        is_certain: bool,
    },
}

#[derive(Default)]
pub struct Alert {
    pub is_raised: bool,
    /// When the alert changes, if the job stays as it is.
    pub due: Option<Instant>,
    raised_at: Vec<Instant>,
}

impl Alert {
    /// Takes in a change that an earlier watcher has told of. They must come in order.
    pub fn recall(&mut self, is_raised: bool, ago: Duration) {
        self.is_raised = is_raised;
        self.raised_at.extend(Instant::now().checked_sub(ago).filter(|_| is_raised));
    }

    pub fn without_wait(self) -> Self {
        Self { due: None, ..self }
    }

    /// Returns whether the alert has been raised or cleared.
    pub fn update(&mut self, condition: Condition, now: Instant) -> bool {
        self.raised_at.retain(|at| now - *at < MEMORY);
        let wait = match (self.is_raised, condition) {
            (false, Condition::Bad { is_certain: true }) => Some(Duration::ZERO),
            (false, Condition::Bad { .. }) => Some(TROUBLE_AFTER),
            (true, Condition::Good) => {
                Some(RECOVERY_AFTER[self.raised_at.len().clamp(1, RECOVERY_AFTER.len()) - 1])
            }
            _ => None,
        };
        self.due = wait.map(|wait| self.due.map_or(now + wait, |due| due.min(now + wait)));
        if self.due.take_if(|due| *due <= now).is_none() {
            return false;
        }
        self.is_raised = !self.is_raised;
        self.raised_at.extend(self.is_raised.then_some(now));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the alert changes, for a job that is bad whenever `is_bad` says so.
    fn changes(seconds: u64, is_certain: bool, is_bad: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut alert, start) = (Alert::default(), Instant::now());
        let changes_at = |second: &u64| {
            let condition =
                if is_bad(*second) { Condition::Bad { is_certain } } else { Condition::Good };
            alert.update(condition, start + Duration::from_secs(*second))
        };
        (0..seconds).filter(changes_at).collect()
    }

    #[test]
    fn trouble_and_its_end_are_told_once_and_a_blip_is_not() {
        assert_eq!(changes(600, true, |it| (10..100).contains(&it)), [10, 103]);
        assert_eq!(changes(600, false, |it| (10..100).contains(&it)), [15, 103]);
        assert_eq!(changes(600, false, |it| it % 10 < 4), [0; 0]);
    }

    #[test]
    fn no_pace_of_flapping_floods() {
        for period in [4, 10, 30, 70, 200, 400, 1000] {
            let told = changes(3600, true, |it| it % period == 0);
            assert!(told.len() <= 8, "every {period} s: {told:?}");
        }
    }

    #[test]
    fn a_restarted_watcher_still_knows_that_a_job_flaps() {
        let wait_after = |minutes_ago: &[u64]| {
            let mut alert = Alert::default();
            minutes_ago.iter().for_each(|it| alert.recall(true, Duration::from_mins(*it)));
            let now = Instant::now();
            alert.update(Condition::Good, now);
            alert.due.unwrap() - now
        };
        assert_eq!(wait_after(&[70, 1]), RECOVERY_AFTER[0]);
        assert_eq!(wait_after(&[0, 0, 0]), RECOVERY_AFTER[2]);
    }

    #[test]
    fn the_end_of_flapping_is_told() {
        let told = changes(3600, true, |it| it < 600 && it % 20 == 0);
        assert_eq!(told, [0, 4, 20, 641]);
    }
}
