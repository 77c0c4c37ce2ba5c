//! The events that drive an allocation's state machine.

use super::checks::{CheckResult, ProbeId};
use super::task_input::{Request, TaskNews};
use crate::model::{Allocation, Job};

#[derive(Debug)]
pub enum Event<'a> {
    /// The server's newest word. `blocked`: one of `alloc.starts_after` has not ended yet.
    Assigned {
        alloc: &'a Allocation,
        job: &'a Job,
        blocked: bool,
    },
    /// The server no longer lists the allocation.
    Dropped,
    /// This state was read back after the agent restarted. Follow with `Assigned` or `Dropped`.
    Restored,
    Task {
        task: &'a str,
        news: TaskNews,
    },
    Checked {
        probe: ProbeId,
        result: CheckResult,
    },
    /// It is ignored once `run` is not the task's newest.
    Asked {
        task: &'a str,
        run: u32,
        request: Request,
    },
    /// The time that `wake_at` asked for has come.
    Tick,
}
