//! Notices when the wall clock has jumped, so that no deadline passes early or late because of it.

use tokio::time::Instant;

use crate::agent::control::state::{Command, State};
use crate::model::{Nanos, Time};

/// Two readings of the clocks differ by less than this unless one of the clocks has jumped.
const JUMP: Nanos = Nanos::from_secs(2);
/// A new leader cannot tell a quiet time from a clock that is ahead of its predecessor's. It counts
/// a time this short as having passed, and no longer one.
const TAKEOVER: Nanos = Nanos::from_secs(60);

/// The two clocks as they were last read in this term.
#[derive(Default)]
pub struct ClockWatch(Option<(Time, Instant)>);

impl ClockWatch {
    /// The command that must be applied before anything is decided at `now`, if there is one.
    pub fn correction(&mut self, state: &State, now: Time) -> Option<Command> {
        let (expected, allowed) = match self.0.replace((now, Instant::now())) {
            Some((wall, monotonic)) => (wall + monotonic.elapsed().into(), JUMP),
            None => (state.latest_time(), TAKEOVER),
        };
        // An earlier release does not note the time of a command.
        let is_known = state.is_past_first_level();
        let has_jumped = now - expected > allowed || expected - now > JUMP;
        (is_known && has_jumped && state.has_deadlines())
            .then(|| Command::ShiftDeadlines { by: now - expected })
    }
}
