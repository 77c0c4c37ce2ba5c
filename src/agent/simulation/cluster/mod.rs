//! Runs whole agents in one process, from `agent::run` down to their files, through seeded
//! histories of faults. Only the wire, the tasks, the clocks and what a disk keeps are simulated.
//!
//! `TRUEUP_SEEDS=0..10000 cargo test --release --lib every_cluster_keeps` runs a range
//! of seeds, and `TRUEUP_SEEDS=7..8` replays one with its trace.

mod actions;
mod agent_process;
mod convergence;
mod damage;
mod disk;
mod driver;
mod executor;
mod history;
mod machine;
mod network;
mod observer;
mod operator;
mod planted;
mod registers;
mod report;
pub mod seams;
mod seed_process;
mod system_calls;
mod tasks;
mod tests;
mod workload;
mod world;

pub use planted::Fault;
