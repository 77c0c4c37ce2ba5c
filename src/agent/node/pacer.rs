//! Spaces out work that many tasks would otherwise all do at once, and again at once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Pacer {
    interval: Duration,
    next_turn: Mutex<Instant>,
}

impl Pacer {
    pub fn new(interval: Duration) -> Self {
        Self { interval, next_turn: Mutex::new(Instant::now()) }
    }

    /// Returns at once unless another caller has had a turn within the interval.
    pub async fn turn(&self) {
        let now = Instant::now();
        let own = {
            let mut next = self.next_turn.lock();
            let own = now.max(*next);
            *next = own + self.interval;
            own
        };
        if own > now {
            tokio::time::sleep_until(own).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lone_caller_never_waits_and_a_crowd_takes_turns() {
        let (pacer, began) = (Pacer::new(Duration::from_secs(1)), Instant::now());
        pacer.turn().await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        futures_util::future::join_all((0..3).map(|_| pacer.turn())).await;
        assert_eq!(began.elapsed(), Duration::from_secs(3));
    }
}
