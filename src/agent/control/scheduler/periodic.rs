//! Launches a periodic job's children.

use std::sync::Arc;

use super::ids::new_id;
use super::job_pass::JobPass;
use crate::agent::control::state::{Decision, JobEntry};
#[cfg(test)]
use crate::agent::simulation::Fault;
use crate::model::{Nanos, Time};

/// A launch that is later than this was missed, because the agent was down or the machine slept.
const ON_TIME: Nanos = Nanos::from_secs(1);
/// A clock that is set back by less than this is waited for, so that no turn comes twice.
const SMALL_CORRECTION: Nanos = Nanos::from_secs(5);

impl JobPass<'_, '_> {
    pub fn launch_if_due(&mut self) {
        let awaits_dispatch = self.job.parameterized_job.is_some() && !self.job.dispatched;
        let Some(periodic) =
            self.job.periodic.as_ref().filter(|it| it.is_enabled() && !awaits_dispatch)
        else {
            return;
        };
        let Some(since) = self.last_turn() else {
            return self.decide(Decision::Tick { at: self.now, child: None });
        };
        let Ok(schedule) = periodic.schedule() else { return };
        let Some(due) = schedule.next_after(since) else { return };
        if due > self.now {
            return self.wake_at(due);
        }
        // One launch makes up for all the missed ones.
        let at = if self.now - due < ON_TIME { due } else { self.now };
        let others_run = self.stop_unplaced_launches();
        let overlaps = periodic.prohibits_overlap() && others_run;
        let is_in_this_turn =
            |time: &Time| *time >= due && schedule.next_after(*time) == schedule.next_after(at);
        let repeats = self.entry.launch_times.iter().any(is_in_this_turn);
        let child = (!overlaps && !repeats)
            .then(|| (Arc::new(self.job.periodic_child(at)), new_id(self.rng)));
        self.decide(Decision::Tick { at, child });
    }

    /// The time after which the next turn comes. It is `None` if that lies in the future, because
    /// the clock was ahead then. The schedule must start again from now.
    fn last_turn(&self) -> Option<Time> {
        #[cfg(test)]
        if Fault::ScheduleWaitsForFutureTurn.is_planted() {
            return self.entry.last_tick.max(Some(self.entry.current.submitted));
        }
        let is_past = |time: &Time| *time <= self.now + SMALL_CORRECTION;
        let submitted = Some(self.entry.current.submitted).filter(is_past);
        match self.entry.last_tick {
            Some(tick) => {
                Some(tick).filter(is_past).map(|tick| tick.max(submitted.unwrap_or(tick)))
            }
            None => submitted,
        }
    }

    /// Stops the launches that still wait for a node, or they would pile up and all start at once.
    /// Returns whether any other launch is unfinished.
    pub fn stop_unplaced_launches(&mut self) -> bool {
        let (state, key) = (self.state, self.job.key());
        let is_stopped = self.entry.current.stopped;
        let is_unplaced = |child: &JobEntry| {
            let is_new = child.allocs.is_empty() && child.terminations.is_empty();
            state.is_past_first_level()
                && !child.current.stopped
                && (child.blocked_evaluation().is_some() || (is_new && is_stopped))
                && state.allocs_of(child).all(|alloc| alloc.has_ended())
        };
        let (unplaced, others): (Vec<_>, Vec<_>) =
            state.children(&key).filter(|it| it.finished.is_none()).partition(|it| is_unplaced(it));
        for child in unplaced {
            let eval = new_id(self.rng);
            self.decide(Decision::StopLaunch { child: child.current.job.key(), eval });
        }
        !others.is_empty()
    }
}
