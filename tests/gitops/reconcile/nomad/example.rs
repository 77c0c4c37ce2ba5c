//! `examples/hello` on a real Nomad.

use trueup::testing::Nomad;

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
