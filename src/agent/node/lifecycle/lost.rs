//! The state of an allocation whose records the node has lost.

use super::alloc::{AllocStateMachine, EndCause, Ending};
use super::time::Now;
use crate::model::{Allocation, Job, TaskPhase};

impl AllocStateMachine {
    /// Returns the allocation as ended, with what the server knows of its tasks. Call it once none
    /// of them runs. A service is replaced. A batch task may have finished unseen, so it fails for
    /// good, and runs again only if somebody asks.
    pub fn lost(alloc: &Allocation, job: &Job, now: Now) -> Self {
        let is_batch = job.kind().is_batch();
        let mut machine = Self::new(alloc, job, now);
        for (name, task) in &mut machine.tasks {
            let known = alloc.task_states.get(name).cloned().unwrap_or_default();
            if known.state == TaskPhase::Dead {
                task.end_as(known);
            } else {
                task.end_unseen(known, is_batch, now);
            }
        }
        let cause = if is_batch { EndCause::Tasks } else { EndCause::Lost };
        machine.ending = Some(Ending { cause, delayed_until: None, poststop_since: None });
        machine
    }
}
