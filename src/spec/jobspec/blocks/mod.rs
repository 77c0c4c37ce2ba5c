//! Reads the blocks of a job file into the model. Each function reads the block that it is named
//! for from the reader `b`, and a name that it does not ask for is reported as unknown.

mod connect;
mod credentials;
mod group;
mod job;
mod network;
mod placement;
mod policy;
mod resources;
mod scaling;
mod service;
mod storage;
mod task;

pub use job::job;
pub use placement::constraint;
