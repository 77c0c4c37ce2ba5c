//! The life of one allocation on its node, as a pure state machine: events and the time go in,
//! effects, the next wake-up and the report for the server come out.

mod alloc;
mod checks;
mod effect;
mod event;
mod health;
mod order;
mod report;
mod step;
mod task;
mod task_input;
#[cfg(test)]
mod tests;
mod verdict;

pub use alloc::AllocLife;
pub use checks::{Check, CheckResult, CheckStatus, ProbeId};
pub use effect::Effect;
pub use event::Event;
pub use task_input::{Exit, Remedy, Request, StartFailure, TaskNews};
