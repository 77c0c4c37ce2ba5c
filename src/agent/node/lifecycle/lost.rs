//! The state of an allocation that the node or the servers have lost track of.

use std::collections::BTreeMap;

use super::alloc::{AllocStateMachine, EndCause, Ending};
use super::time::Now;
use crate::model::{Allocation, Job, TaskPhase, TaskState};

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

    /// Ends an allocation that has not started, with the tasks of one that has done its work.
    pub fn take_outcome(&mut self, done: &BTreeMap<String, TaskState>) {
        for (name, task) in &mut self.tasks {
            task.end_as(done.get(name).cloned().unwrap_or_default());
        }
        self.ending =
            Some(Ending { cause: EndCause::Tasks, delayed_until: None, poststop_since: None });
    }
}
