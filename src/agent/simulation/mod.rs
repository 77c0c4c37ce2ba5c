//! Runs the real `state`, `scheduler` and `lifecycle` on a virtual clock. Only the processes, the
//! network and the leader's loop are simulated.

mod chaos;
mod checker;
mod jobs;
mod node;
mod scenarios;
mod trace;
mod world;
