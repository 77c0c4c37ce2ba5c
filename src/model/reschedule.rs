//! When a failed allocation is replaced. The scheduler follows this rule, and `apply` uses it to
//! predict what the scheduler will do.

use serde::{Deserialize, Serialize};

use super::{AllocId, DelayFunction, Nanos, NodeId, ResolvedReschedule, Time, null_as_default};

/// Enough for a Fibonacci delay, and for a person to see a pattern.
const LEAST_EVENTS_KEPT: usize = 5;

/// The failures that led to this allocation, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RescheduleTracker {
    #[serde(deserialize_with = "null_as_default")]
    pub events: Vec<RescheduleEvent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RescheduleEvent {
    pub reschedule_time: Time,
    #[serde(rename = "PrevAllocID")]
    pub prev_alloc_id: AllocId,
    #[serde(rename = "PrevNodeID")]
    pub prev_node_id: NodeId,
    pub delay: Nanos,
}

impl RescheduleTracker {
    /// How long after a failure at `failed` the replacement is due; `None` if there will be none.
    pub fn next_delay(&self, policy: &ResolvedReschedule, failed: Time) -> Option<Nanos> {
        let recent =
            self.events.iter().filter(|event| failed - event.reschedule_time < policy.interval);
        if !policy.unlimited && recent.count() >= policy.attempts as usize {
            return None;
        }
        let mut newest_first = self.events.iter().rev();
        let Some(last) = newest_first.next() else { return Some(policy.delay) };
        let grown = match (policy.delay_function, newest_first.next()) {
            (DelayFunction::Constant, _) => return Some(policy.delay),
            (DelayFunction::Exponential, _) => last.delay + last.delay,
            (DelayFunction::Fibonacci, Some(before)) if before.delay <= last.delay => {
                last.delay + before.delay
            }
            (DelayFunction::Fibonacci, _) => last.delay,
        };
        // The last replacement may have been made at once, and nothing grows from zero.
        let grown = if last.delay == Nanos::ZERO { policy.delay } else { grown };
        Some(if policy.max_delay == Nanos::ZERO || grown <= policy.max_delay {
            grown
        } else if failed - last.reschedule_time > policy.max_delay {
            // It ran for longer than the longest delay, so this is a new fault.
            policy.delay
        } else {
            policy.max_delay
        })
    }

    /// The history with one more event, keeping only as many as the policy can ask about.
    pub fn with(&self, event: RescheduleEvent, policy: &ResolvedReschedule) -> Self {
        let kept = LEAST_EVENTS_KEPT.max(policy.attempts as usize);
        let surplus = (self.events.len() + 1).saturating_sub(kept);
        Self { events: self.events[surplus..].iter().cloned().chain([event]).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(delay_function: DelayFunction) -> ResolvedReschedule {
        ResolvedReschedule {
            attempts: 0,
            interval: Nanos::ZERO,
            delay: Nanos::from_secs(5),
            delay_function,
            max_delay: Nanos::from_secs(30),
            unlimited: true,
        }
    }

    /// The delays in seconds when each allocation fails after the next of `lives` seconds.
    fn delays(policy: &ResolvedReschedule, lives: &[i64]) -> Vec<i64> {
        let (mut history, mut now) = (RescheduleTracker::default(), Time(0));
        let next = |&life: &i64| {
            now = now + Nanos::from_secs(life);
            let delay = history.next_delay(policy, now)?;
            now = now + delay;
            let event =
                RescheduleEvent { reschedule_time: now, delay, ..RescheduleEvent::default() };
            history = history.with(event, policy);
            Some(delay.0 / Nanos::from_secs(1).0)
        };
        lives.iter().map_while(next).collect()
    }

    #[test]
    fn delays_grow_to_the_cap_and_start_over_after_a_long_run() {
        let lives = [1, 1, 1, 1, 1, 1, 31, 1, 1];
        assert_eq!(delays(&policy(DelayFunction::Constant), &lives), [5; 9]);
        assert_eq!(
            delays(&policy(DelayFunction::Exponential), &lives),
            [5, 10, 20, 30, 30, 30, 5, 10, 20]
        );
        assert_eq!(
            delays(&policy(DelayFunction::Fibonacci), &lives),
            [5, 5, 10, 15, 25, 30, 5, 5, 10]
        );
    }

    #[test]
    fn attempts_count_only_within_the_interval() {
        let limited = ResolvedReschedule {
            attempts: 2,
            interval: Nanos::from_secs(60),
            unlimited: false,
            ..policy(DelayFunction::Constant)
        };
        assert_eq!(delays(&limited, &[1, 1, 1, 1]), [5, 5]);
        assert_eq!(delays(&limited, &[1, 1, 61, 1, 1]), [5, 5, 5, 5]);
    }
}
