//! Finds what Nomad's server would refuse, and what its clients would find only at run time.
//!
//! Whatever depends on one cluster (its namespaces, Vault, an Enterprise licence) is left to that
//! cluster. Each rule takes the `Checker` as `c`, and the path of its block as `at`.

mod checker;
mod connect;
mod driver;
mod finding;
mod group;
mod injected;
mod job;
mod network;
mod placement;
mod policy;
mod service;
mod signal;
mod task;
mod template;

use crate::model::Job;
use checker::Checker;
use finding::Finding;

/// Returns the rules that a job breaks. The job may be canonicalized or not.
pub fn validate(job: &Job) -> Vec<Finding> {
    let mut checker = Checker::default();
    if job::names_are_short(&mut checker, job) {
        let mut canonical = job.clone();
        canonical.canonicalize();
        job::check(&mut checker, &canonical, job);
    }
    checker.into_findings()
}

/// Returns only the rules that a job must keep in order to be canonicalized at a bounded cost.
pub fn validate_names(job: &Job) -> Vec<Finding> {
    let mut checker = Checker::default();
    job::names_are_short(&mut checker, job);
    checker.into_findings()
}
