//! The embedded agent: one process on one data folder. It runs a node and, unless the machine is a
//! worker, a server.

pub mod control;
mod daemon;
mod error;
mod inspection;
mod join;
mod launch;
mod link;
mod listener;
mod log;
mod member_files;
mod memory;
pub mod mesh;
mod network;
pub mod node;
mod recover;
mod relay;
mod repair;
mod routes;
mod serve;
mod settings;
#[cfg(test)]
pub mod simulation;
mod socket;
mod start_rules;
mod stored;

pub use error::AgentError;
pub use launch::{
    START_TIMEOUT, STOP_TIMEOUT, StartOutcome, ensure_running, wait_until_gone, wait_until_ready,
};
pub use log::log_to_stderr;
pub use recover::{RecoverySummary, recover, recovery_risk, save_snapshot};
pub use repair::{RepairSummary, repair};
pub use serve::{AgentOptions, run};
pub use settings::read_settings;
pub use stored::StoredState;
