//! Replication, with each agent as a separate process: membership, faults and recovery.

mod damage;
mod faults;
mod linearizability;
mod members;
mod recovery;
