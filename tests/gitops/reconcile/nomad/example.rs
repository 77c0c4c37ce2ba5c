//! The scenarios on real Nomad, and what only Nomad can show.

mod access;
mod cli;
mod docker;
mod rewriting;
mod upsets;

use std::sync::Mutex;

use crate::real_nomad::{Nomad, Options};
use crate::stage::Stage;
use crate::{SCENARIOS, Scenario};

const SCENARIOS_AT_ONCE: usize = 6;

/// `TRUEUP_SCENARIO` picks those with that in their name.
fn play_all(secured: bool) {
    // Each scenario is a user with the usual 100, though they all have one address.
    let settings = format!("limits {{ http_max_conns_per_client = {} }}", SCENARIOS_AT_ONCE * 100);
    let nomad = &Nomad::start(Options { secured, settings, ..Options::default() });
    let wanted = std::env::var("TRUEUP_SCENARIO").unwrap_or_default();
    let failed = Mutex::new(Vec::new());
    let play = |&(name, scenario): &Scenario| {
        let thread = std::thread::Builder::new().name(name.to_owned());
        let played = || {
            std::thread::scope(|scope| {
                thread.spawn_scoped(scope, || scenario(&Stage::on(nomad))).unwrap().join()
            })
        };
        if name.contains(&wanted) && played().is_err() {
            failed.lock().unwrap().push(name);
        }
    };
    let (last, others) = SCENARIOS.split_last().unwrap();
    let queue = Mutex::new(others.iter());
    std::thread::scope(|scope| {
        for _ in 0..SCENARIOS_AT_ONCE {
            scope.spawn(|| std::iter::from_fn(|| queue.lock().unwrap().next()).for_each(play));
        }
    });
    play(last);
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
}

#[test]
#[ignore = "needs nomad"]
fn every_scenario() {
    play_all(false);
}

#[test]
#[ignore = "needs nomad"]
fn every_scenario_with_tls_and_acls() {
    play_all(true);
}

#[test]
#[ignore = "needs nomad"]
fn the_example_is_applied_to_a_dev_agent() {
    let nomad = Nomad::dev();
    let sandbox = nomad.sandbox();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hello");
    sandbox.run(&["plan", "--detailed-exitcode", example]).exits(2);
    sandbox.ok(&["apply", example]).says("succeeded").says("healthy at version 0");
    sandbox.ok(&["plan", "--detailed-exitcode", example]);
    sandbox.ok(&["logs", "greet"]).says("hello, world");
    nomad.cli(&["job", "status", "clock"]).exits(0).says("Deployment completed successfully");
    assert!(!sandbox.data_dir.join("agent.sock").exists());
}
