//! How long the client waits for an answer, and whom it tells meanwhile.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

/// A wait is reported once it has lasted this long.
const SLOW_AFTER: Duration = Duration::from_secs(2);
const REPEAT_EVERY: Duration = Duration::from_secs(10);

pub struct Patience {
    limit: Duration,
    report: Box<dyn Fn(Duration) + Send + Sync>,
    /// Many requests wait at once, and one report stands for them all.
    reported_at: Mutex<Option<Instant>>,
}

impl Patience {
    /// `report` is told how much of `limit` a slow wait has left.
    pub fn new(limit: Duration, report: impl Fn(Duration) + Send + Sync + 'static) -> Self {
        Self { limit, report: Box::new(report), reported_at: Mutex::default() }
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Reports the wait for as long as it is slow. `wait` must itself end at the limit.
    pub async fn report_if_slow<T>(&self, wait: impl Future<Output = T>) -> T {
        let (mut wait, started) = (pin!(wait), Instant::now());
        let mut due = started + SLOW_AFTER;
        loop {
            if let Ok(result) = timeout_at(due, &mut wait).await {
                return result;
            }
            let now = Instant::now();
            let mut reported_at = self.reported_at.lock();
            if reported_at.is_none_or(|at| at + REPEAT_EVERY <= now) {
                *reported_at = Some(now);
                (self.report)(self.limit.saturating_sub(now - started));
            }
            due = reported_at.unwrap_or(now) + REPEAT_EVERY;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_waits_are_reported_together_and_again_and_quick_ones_not_at_all() {
        let reports = Arc::new(Mutex::new(Vec::new()));
        let seen = reports.clone();
        let patience =
            Patience::new(Duration::from_secs(30), move |left| seen.lock().push(left.as_secs()));
        let wait =
            |seconds| patience.report_if_slow(tokio::time::sleep(Duration::from_secs(seconds)));
        wait(1).await;
        tokio::join!(wait(25), wait(25), wait(5));
        assert_eq!(*reports.lock(), [28, 18, 8]);
    }
}
