//! A job with `auto_revert` that fails with a variable, or without it.

use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, until_true};

use crate::support::tasks::template;

#[test]
fn a_value_that_only_a_restart_reads_is_reverted_then() {
    let sandbox = Sandbox::new();
    let put = |item: &str| sandbox.ok(&["var", "put", "--local", "nomad/jobs/web", item]);
    let text = r#"MODE={{ (nomadVar "nomad/jobs/web").mode }}"#;
    let job = service("web", "")
        .script("test $MODE = good && exec sleep 600; exit 3")
        .update("auto_revert = true\nmin_healthy_time = \"3s\"");
    sandbox.put(job.task(&template("local/env", text, "env = true\nchange_mode = \"noop\"")));
    sandbox.start_agent();
    put("mode=good");
    sandbox.ok(&["apply", "--local"]);
    put("mode=bad");
    let stub = || sandbox.get("/v1/jobs")[0].clone();
    until_true("the file is rewritten", || stub()["HasInputsInFlux"] != true);
    sandbox.run(&["restart", "--local", "web"]);
    until_true("it runs with the earlier value", || {
        sandbox.get("/v1/var/nomad/jobs/web")["Items"]["mode"] == "good"
            && sandbox.running("web").len() == 1
    });
}

#[test]
fn a_task_that_does_not_read_a_variable_does_not_keep_its_old_value_as_the_fallback() {
    let sandbox = Sandbox::new();
    let put = |item: &str| sandbox.ok(&["var", "put", "--local", "nomad/jobs/web", item]);
    let text = r#"MODE={{ (nomadVar "nomad/jobs/web").mode }}"#;
    let late = template("local/env", "A=b", "env = true\nchange_mode = \"noop\"");
    let config = "config {\ncommand = \"/bin/sleep\"\nargs = [\"600\"]\n}";
    let job = service("web", "")
        .script("test $MODE != bad && exec sleep 600; exit 3")
        .update("auto_revert = true\nmin_healthy_time = \"1s\"")
        .task(&template("local/env", text, "env = true"))
        .group(&format!("task \"side\" {{\ndriver = \"raw_exec\"\n{config}\n{late}\n}}"));
    sandbox.put(job);
    sandbox.start_agent();
    put("mode=first");
    sandbox.ok(&["apply", "--local"]);
    put("mode=second");
    until_true("it is healthy with it", || sandbox.get("/v1/jobs")[0]["HasInputsInFlux"] != true);
    put("mode=bad");
    let mode = || sandbox.get("/v1/var/nomad/jobs/web")["Items"]["mode"].clone();
    until_true("it is reverted", || mode() != "bad");
    assert_eq!(mode(), "second");
}

#[test]
fn a_variable_that_does_not_exist_hides_no_log() {
    let sandbox = Sandbox::new();
    let text =
        r#"{{ if nomadVarExists "nomad/jobs/web" }}{{ (nomadVar "nomad/jobs/web").a }}{{ end }}"#;
    sandbox.put(
        service("web", "")
            .script("echo no database; exit 3")
            .update("min_healthy_time = \"1m\"")
            .task(&template("local/file", text, "")),
    );
    sandbox.run(&["apply", "--local"]).exits(5).says("| no database");
}
