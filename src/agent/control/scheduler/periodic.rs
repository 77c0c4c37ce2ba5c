//! Launches a periodic job's children.

use std::sync::Arc;

use super::ids::new_id;
use super::job_pass::JobPass;
use crate::agent::control::state::Decision;
use crate::model::Nanos;

/// A launch that is later than this was missed, because the agent was down or the machine slept.
const ON_TIME: Nanos = Nanos::from_secs(1);

impl JobPass<'_, '_> {
    pub fn launch_if_due(&mut self) {
        let awaits_dispatch = self.job.parameterized_job.is_some() && !self.job.dispatched;
        let Some(periodic) =
            self.job.periodic.as_ref().filter(|it| it.is_enabled() && !awaits_dispatch)
        else {
            return;
        };
        let since = self.entry.current.submitted.max(self.entry.last_tick.unwrap_or_default());
        let Some(due) = periodic.schedule().ok().and_then(|schedule| schedule.next_after(since))
        else {
            return;
        };
        if due > self.now {
            return self.wake_at(due);
        }
        // One launch makes up for all the missed ones.
        let at = if self.now - due < ON_TIME { due } else { self.now };
        let overlaps = periodic.prohibits_overlap()
            && self.state.children(&self.job.key()).any(|child| child.finished.is_none());
        let child = (!overlaps).then(|| (Arc::new(self.job.periodic_child(at)), new_id(self.rng)));
        self.decide(Decision::Tick { at, child });
    }
}
