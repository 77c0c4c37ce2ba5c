//! What drivers, probes and run handles send to an allocation's runner.

use super::lifecycle::{CheckResult, ProbeId, TaskRequest, TaskUpdate};

pub enum RunnerMessage {
    /// An update on the current run of the named task.
    Task(String, TaskUpdate),
    Checked(ProbeId, CheckResult),
    /// A request for the run with this number. It is ignored once the task has a newer run.
    Requested {
        task: String,
        run: u32,
        request: TaskRequest,
    },
}
