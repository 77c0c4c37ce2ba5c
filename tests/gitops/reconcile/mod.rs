//! Applying a source: ownership, drift, holds, order and rollouts.

mod commits;
mod crashes;
mod docker;
mod drift;
mod guards;
mod holds;
mod impossible_jobs;
mod nomad;
mod order;
mod ownership;
mod renames;
mod scenarios;
