//! Notices when the wall clock has jumped, so that no deadline passes early or late because of it.

use tokio::time::Instant;

use crate::agent::control::state::{Command, State};
use crate::model::{Nanos, Time};

/// Two readings of the clocks differ by less than this unless one of the clocks has jumped.
const JUMP: Nanos = Nanos::from_secs(2);
/// A new leader cannot tell a quiet time from a clock that is ahead of its predecessor's. It counts
/// a time this short as having passed, and no longer one.
const TAKEOVER: Nanos = Nanos::from_secs(60);

#[derive(Default)]
pub struct ClockWatch {
    /// The two clocks as they were last read in this term.
    last: Option<(Time, Instant)>,
    /// The jumps that were seen in this term.
    jumps: Vec<(Instant, Nanos)>,
}

impl ClockWatch {
    /// The command that must be applied before anything is decided at `now`, if there is one.
    pub fn correction(&mut self, state: &State, now: Time) -> Option<Command> {
        let last = self.last.replace((now, Instant::now()));
        let (expected, allowed) = match last {
            Some((wall, monotonic)) => (wall + monotonic.elapsed().into(), JUMP),
            None => (state.latest_time(), TAKEOVER),
        };
        // An earlier release does not note the time of a command.
        let is_known = state.is_past_first_level();
        let has_jumped = now - expected > allowed || expected - now > JUMP;
        if has_jumped && last.is_some() {
            self.jumps.push((Instant::now(), now - expected));
        }
        (is_known && has_jumped && state.has_deadlines())
            .then(|| Command::ShiftDeadlines { by: now - expected })
    }

    /// How far the clock has jumped ahead in this much time. That has made nothing older.
    pub fn skipped_within(&mut self, span: Nanos) -> Nanos {
        self.jumps.retain(|(at, _)| at.elapsed() < span.to_std());
        self.jumps.iter().fold(Nanos::ZERO, |sum, (_, by)| sum + *by).max(Nanos::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_jump_ahead_ages_nothing() {
        let (mut clock, state, hour) =
            (ClockWatch::default(), State::default(), Nanos::from_hours(1));
        clock.correction(&state, Time(0));
        clock.correction(&state, Time(0) + Nanos::from_hours(5));
        assert_eq!(clock.skipped_within(hour), Nanos::from_hours(5));
        tokio::time::advance(hour.to_std()).await;
        assert_eq!(clock.skipped_within(hour), Nanos::ZERO);
    }
}
