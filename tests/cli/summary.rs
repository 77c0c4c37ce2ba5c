//! What a command says of its own work is true: in the plan's last line, while it waits, and at its end.

use trueup::testing::jobs::{batch, crashing, service};
use trueup::testing::{Sandbox, is_alive, signal, until, until_true};

use crate::support::blocks::script_config;

fn local() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("TRUEUP_ADDR", "local");
    sandbox
}

#[test]
fn a_command_that_stops_waiting_says_what_becomes_of_its_own_work() {
    let sandbox = local();
    sandbox.put(batch("report", "sleep 600").job("parameterized { meta_required = [\"column\"] }"));
    sandbox.put(service("web", "1").update("min_healthy_time = \"2s\""));
    sandbox.ok(&["apply"]);
    sandbox
        .run(&["run", "report", "--meta", "colum=2"])
        .exits(3)
        .says("takes no meta key \"colum\", and requires the key \"column\"");
    sandbox
        .run(&["run", "report", "--meta", "column=2", "--timeout", "1s"])
        .says("The launch keeps running, or waiting for a node.")
        .says("Follow it with `trueup status report`.")
        .never_says("next apply");
    sandbox
        .run(&["restart", "web", "--timeout", "1s"])
        .says("No further allocation of the job is restarted.")
        .never_says("next apply");

    sandbox.put(service("web", "2"));
    sandbox.ok(&["apply"]);
    sandbox.ok(&["status", "web"]).says("it was replaced");
    sandbox
        .run(&["rollback", "web", "--timeout", "1s"])
        .says("The rollback goes on in the cluster.")
        .never_says("next apply");
}

#[test]
fn a_job_that_the_agent_is_starting_again_is_seen_to_be_healthy_without_a_warning() {
    let sandbox = local();
    // The task waits for its first step, so that `apply` finds it starting.
    let first = format!(
        "task \"first\" {{\ndriver = \"raw_exec\"\nlifecycle {{ hook = \"prestart\" }}\nconfig {{\n{}\n}}\n}}",
        script_config(&format!(
            "until [ -e {} ]; do sleep 0.05; done",
            sandbox.repo.join("go").display()
        ))
    );
    sandbox.put(service("web", "1").group(&first));
    sandbox.write("go", "");
    sandbox.ok(&["apply"]);
    sandbox.ok(&["agent", "stop", "--drain"]);
    sandbox.remove("go");
    let apply = sandbox.spawn(&["apply"]);
    apply.until_it_says("web: ");
    sandbox.write("go", "");
    let said = apply.finish().exits(0).never_says("warning").stderr;
    let last = said.lines().rfind(|line| line.contains("web: "));
    assert!(last.is_some_and(|it| it.ends_with("web: healthy at version 0")), "{said}");
}

#[test]
fn a_job_that_has_ended_while_no_agent_ran_is_not_taken_to_be_running() {
    let sandbox = local();
    let (pid, stop) = (sandbox.path("pid"), sandbox.path("stop"));
    let script =
        format!("[ -e {} ] && exit 1; echo $$ > {}; exec sleep 600", stop.display(), pid.display());
    sandbox.put(service("web", "1").script(&script));
    sandbox.ok(&["apply"]);
    let pid =
        until("the task has begun", || std::fs::read_to_string(&pid).ok()?.trim().parse().ok());
    sandbox.kill_agent();
    sandbox.write("stop", "");
    signal(pid, rustix::process::Signal::KILL);
    until_true("the task has ended", || !is_alive(pid));
    sandbox.run(&["apply"]).exits(5).says("web: failed");
}

#[test]
fn a_return_to_what_the_cluster_has_reverted_to_is_not_called_an_update() {
    let sandbox = local();
    let good = || service("web", "1").update("auto_revert = true");
    sandbox.put(good());
    sandbox.ok(&["apply"]);
    sandbox.put(crashing("web").update("auto_revert = true"));
    sandbox.run(&["apply"]).exits(5).says("reverted: healthy");
    sandbox.put(good());
    sandbox
        .ok(&["apply"])
        .says("No changes: 1 unchanged.")
        .says("unchanged, and healthy at version 2")
        .never_says("updating");
}

#[test]
fn a_plan_says_whether_it_creates_changes_or_removes_a_variable() {
    let sandbox = local();
    let declare = |value: &str| {
        let variable = format!("variable \"flags\" {{ items = {{ beta = {value:?} }} }}");
        sandbox.write("trueup.hcl", &format!("name = \"shop\"\n{variable}\n"));
    };
    sandbox.put(service("web", "1"));
    declare("on");
    sandbox.ok(&["apply"]).says("Plan: 1 to create, 1 variable to create.");
    declare("off");
    sandbox.ok(&["apply"]).says("Plan: 1 variable to change, 1 unchanged.");
    sandbox.ok(&["destroy", "--yes"]).says("Plan: 1 to remove, 1 variable to remove.");
}
