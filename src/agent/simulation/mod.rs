//! Two simulations of the agent. `cluster` runs whole agents. The rest of this folder runs only the
//! real `state`, `scheduler` and `lifecycle`, which is quick enough for many jobs, nodes and days.

mod chaos;
mod checker;
mod cluster;
mod jobs;
mod node;
mod scenarios;
mod trace;
mod wakeups;
mod world;

pub use cluster::{Fault, seams};
