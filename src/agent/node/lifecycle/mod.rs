//! The lifecycle of one allocation on its node, as a pure state machine. It takes events and the
//! time, and returns effects to perform, the time of the next timer, and the report for the server.
//!
//! The state is stored in the data folder, so the names of its serialised fields and variants must
//! not change.

mod alloc;
mod checks;
mod effect;
mod event;
mod health;
mod health_decision;
mod input_decision;
mod inputs;
mod lost;
mod order;
mod report;
mod step;
mod task;
mod task_input;
#[cfg(test)]
mod tests;
mod time;

pub use alloc::AllocStateMachine;
pub use checks::{Check, CheckResult, CheckStatus, ProbeId};
pub use effect::Effect;
pub use event::Event;
pub use task_input::{Exit, RenderedFrom, StartFailure, StartFailureKind, TaskRequest, TaskUpdate};
pub use time::{MonotonicTime, Now};
