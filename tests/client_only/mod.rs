//! The binary that is built without the feature `agent`.

use trueup::testing::Sandbox;
use trueup::testing::jobs::service;

#[test]
fn the_local_target_and_the_agents_commands_say_that_there_is_no_agent() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    for command in [
        &["plan", "--local"][..],
        &["apply", "--local"],
        &["reconcile", "--local"],
        &["status", "--local"],
        &["destroy", "--local", "--yes"],
        &["plan"],
    ] {
        sandbox.run(command).exits(3).says("no embedded agent").says("--address");
    }
    // These take no address, so their hint must not suggest one.
    for command in [&["agent"][..], &["agent", "stop"], &["cluster", "recover"]] {
        sandbox.run(command).exits(3).says("no embedded agent").says("needs a build with");
    }
    sandbox.ok(&["--version"]).says("without the agent");
    sandbox.ok(&["init", "new"]).says("trueup apply --address URL new");
    assert!(!sandbox.data_dir.join("agent.sock").exists());
}

#[test]
fn jobs_are_validated_and_rendered() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["validate"]).says("1 job is valid");
    assert_eq!(sandbox.ok(&["render", "web.nomad.hcl"]).json()["Job"]["ID"], "web");

    sandbox.write("web.nomad.hcl", "job \"web\" {");
    sandbox.run(&["validate"]).exits(3).says("web.nomad.hcl:1");
}

#[cfg(target_os = "linux")]
mod nomad {
    use trueup::testing::Nomad;

    use super::*;

    #[test]
    #[ignore = "needs nomad"]
    fn a_job_is_planned_applied_shown_and_destroyed() {
        let nomad = Nomad::dev();
        let sandbox = nomad.sandbox();
        sandbox.put(service("web", "1"));
        sandbox.run(&["plan", "--detailed-exitcode"]).exits(2).says("create web");

        sandbox.ok(&["apply"]).says("healthy at version 0");
        assert_eq!(nomad.get("/v1/job/web/allocations")[0]["ClientStatus"], "running");
        sandbox.ok(&["plan", "--detailed-exitcode"]);
        let status = sandbox.status_of("web");
        assert_eq!([&status["sync"], &status["health"]], ["in sync", "healthy"]);

        sandbox.ok(&["destroy", "--yes"]);
        assert_eq!(nomad.get("/v1/job/web")["Stop"], true);
    }
}
