//! Applying a source: ownership, drift, holds, order and rollouts.

mod commits;
mod crashes;
mod defaults;
mod docker;
mod drift;
mod guards;
mod holds;
mod impossible_jobs;
mod leaks;
mod namesakes;
mod nomad;
mod order;
mod ownership;
mod renames;
mod reverted_values;
mod scenarios;

use trueup::testing::Sandbox;
use trueup::testing::jobs::service;

/// A source named `shop` whose services have been applied.
fn applied(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    names.iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.ok(&["apply"]);
    sandbox
}
