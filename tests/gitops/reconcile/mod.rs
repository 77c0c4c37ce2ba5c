//! Applying a source: ownership, drift, holds, order and rollouts.

mod crashes;
mod docker;
mod drift;
mod holds;
mod impossible_jobs;
mod nomad;
mod order;
mod ownership;
mod scenarios;
