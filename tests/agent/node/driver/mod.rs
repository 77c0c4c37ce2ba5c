//! The task drivers, and the networks that they set up.

mod container;
mod exec;
mod networks;
mod raw_exec;
