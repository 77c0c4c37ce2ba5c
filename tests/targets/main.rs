//! One suite of scenarios, with the same outcomes on the embedded agent and on real Nomad.

#![allow(clippy::unwrap_used)]

#[path = "../support/nomad.rs"]
mod real_nomad;
#[path = "../support/mod.rs"]
mod support;

mod nomad {
    use crate::real_nomad::{Kind, Nomad, Options};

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

    #[test]
    #[ignore = "needs nomad"]
    fn every_kind_of_agent_is_reached() {
        for (kind, secured) in [(Kind::ServerOnly, false), (Kind::Durable, true)] {
            let nomad = Nomad::start(Options { kind, secured, ..Options::default() });
            nomad.sandbox().ok(&["status"]);
        }
    }
}
