//! The scenarios on real Nomad, and what only Nomad can show.

mod access;
mod cli;
mod docker;
mod rewriting;
mod upsets;

use std::sync::Mutex;

use crate::real_nomad::Nomad;
use crate::stage::Stage;
use crate::{SCENARIOS, Scenario};

const SCENARIOS_AT_ONCE: usize = 6;

/// `TRUEUP_SCENARIO` picks those with that in their name.
fn play_all(nomad: &Nomad) {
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
    play_all(&Nomad::dev());
}

#[test]
#[ignore = "needs nomad"]
fn every_scenario_with_tls_and_acls() {
    play_all(&Nomad::secured());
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
