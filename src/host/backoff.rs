//! Exponential backoff for loops that never give up. A call that is tried a fixed number of times
//! uses `backon::Retryable` instead.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double from `first` up to `longest`.
pub struct Backoff {
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times();
        Self { policy, delays: policy.build(), longest }
    }

    pub fn next_delay(&mut self) -> Duration {
        self.delays.next().unwrap_or(self.longest)
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Starts again from the first delay. Call it after a success.
    pub fn reset(&mut self) {
        self.delays = self.policy.build();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_stays_at_its_cap_and_can_be_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        let delays: Vec<_> = (0..1000).map(|_| backoff.next_delay().as_secs()).collect();
        assert_eq!(delays[..3], [1, 2, 4]);
        assert!(delays[3..].iter().all(|&delay| delay == 5));
        backoff.reset();
        assert_eq!(backoff.next_delay().as_secs(), 1);
    }
}
