//! The events that drive an allocation's state machine.

use super::checks::{CheckResult, ProbeId};
use super::task_input::{TaskRequest, TaskUpdate};
use crate::model::{Allocation, Job};

#[derive(Debug)]
pub enum Event<'a> {
    /// The server's newest version of the allocation and its job.
    Assigned {
        alloc: &'a Allocation,
        job: &'a Job,
        /// Whether an allocation that must end first, such as one in `alloc.starts_after`, has not
        /// ended yet.
        blocked: bool,
    },
    /// The server no longer lists the allocation.
    Dropped,
    /// The state was read back after the agent restarted. Send `Assigned` or `Dropped` next.
    Restored,
    /// A driver reports on a task's run.
    Task { task: &'a str, update: TaskUpdate },
    /// A service check has a new result.
    Checked { probe: ProbeId, result: CheckResult },
    /// A user or a template wants something of a task. The request is ignored unless `run` is the
    /// task's newest run.
    Requested { task: &'a str, run: u32, request: TaskRequest },
    /// A user wants the tasks that wait out a restart delay to start now.
    StartNow,
    /// The time that `wake_at` asked for has come.
    Tick,
}
