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
