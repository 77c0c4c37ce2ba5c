//! The exit code says what happened.

use serde_json::{Value, json};

use crate::support::shop::{batch, script, service, shop};

const APPLY: &[&str] = &["apply", "--local"];
const DETAILED: &[&str] = &["plan", "--local", "--detailed-exitcode"];

#[test]
fn a_plan_with_changes_succeeds_unless_asked_for_a_code_and_tells_drift_from_git() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &service("web", "", ""));
    sandbox.ok(&["plan", "--local"]).says("+ create web").says("fits");
    sandbox.run(DETAILED).exits(2);
    assert_eq!(sandbox.agent_pid(), None);
    sandbox.ok(APPLY).says("Done: 1 job.");
    sandbox.ok(DETAILED).says("No changes: 1 unchanged.");

    let mut job = sandbox.get("/v1/job/web");
    job["Priority"] = 70.into();
    sandbox.api("POST", "/v1/jobs", &json!({"Job": job}));
    sandbox.run(DETAILED).exits(2).says("drift").says("priority: 70 -> 50");
    sandbox.ok(&["plan", "--local", "--format", "markdown"]).says("**drift**");
    sandbox.remove("web.nomad.hcl");
    sandbox.run(DETAILED).exits(8).says("--force-prune");
    sandbox.write("web.nomad.hcl", "job {");
    sandbox.run(DETAILED).exits(3);
}

#[test]
fn a_failed_migration_fails_the_apply_and_holds_back_the_service_after_it() {
    let sandbox = shop();
    sandbox.write("trueup.hcl", "job \"web\" {\nafter = [\"migrate\"]\n}");
    sandbox.write(
        "migrate.nomad.hcl",
        &batch("migrate", "echo no such $((6*7))column >&2; exit 3", ""),
    );
    sandbox.write("web.nomad.hcl", &service("web", "", ""));
    let apply = sandbox.run(APPLY).exits(5).says("code 3").says("| no such 42column");
    apply.says("it comes after migrate").says("Not all done: 1 failed, 1 skipped.");
    assert_eq!(sandbox.try_api("GET", "/v1/job/web", "").unwrap().0, 404);
}

#[test]
fn a_canary_that_awaits_promotion_returns_with_the_next_command() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &service("web", "canary = 1", ""));
    sandbox.ok(APPLY);
    sandbox.write("web.nomad.hcl", &service("web", "canary = 1", "env {\nV = \"2\"\n}"));
    sandbox.run(APPLY).exits(9).says("after 1 canary, promoted by hand").says("trueup promote web");
}

#[test]
fn a_job_that_cannot_be_placed_names_the_resource_at_once() {
    let sandbox = shop();
    sandbox.write("web.nomad.hcl", &service("web", "", "resources {\nmemory = 900000\n}"));
    sandbox.run(DETAILED).exits(4).says("does not fit").says("lacks memory");
    sandbox.ok(&["plan", "--local", "--format", "markdown"]).says("**Does not fit**");
    let apply = sandbox.run(&["apply", "--local", "--placement-timeout", "300ms"]).exits(4);
    assert!(apply.stderr.contains("lacks memory"), "{}", apply.stderr);
}

#[test]
fn room_that_appears_during_the_wait_makes_it_a_success() {
    let sandbox = shop();
    let big = |name| service(name, "", "resources {\nmemory = 60000\n}");
    sandbox.write("hog.nomad.hcl", &big("hog"));
    sandbox.write("web.nomad.hcl", &big("web"));
    sandbox.ok(&["apply", "--local", "hog.nomad.hcl"]);
    let apply = sandbox.spawn(&["apply", "--local", "web.nomad.hcl", "--placement-timeout", "80s"]);
    apply.until_it_says("waiting for a node");
    sandbox.api("DELETE", "/v1/job/hog", &Value::Null);
    apply.finish().exits(0).says("Done: 1 job.");
}

#[test]
fn a_failed_rollout_and_its_revert_are_reported_apart() {
    let sandbox = shop();
    let update = "update {\nmin_healthy_time = \"1s\"\nauto_revert = true\n}";
    sandbox.write("web.nomad.hcl", &script("web", "service", "exec sleep 600", update, ""));
    sandbox.ok(APPLY);
    sandbox.write("web.nomad.hcl", &script("web", "service", "exit 7", update, ""));
    let apply = sandbox.run(&["apply", "--local", "--format", "json"]).exits(5);
    let summary: Value = serde_json::from_str(apply.stdout.lines().last().unwrap()).unwrap();
    let web = &summary["jobs"][0];
    assert_eq!(
        (&web["outcome"], &web["revert"]["outcome"]),
        (&json!("failed"), &json!("done")),
        "{web}"
    );
}

#[test]
fn apply_returns_whatever_the_shape_of_the_job() {
    let sandbox = shop();
    let idle = |name, group| script(name, "service", "exec sleep 600", group, "");
    let launcher = |name, block: &str| {
        batch(name, "true", "").replacen("group", &format!("{block}\ngroup"), 1)
    };
    let on_each_node = |name, kind, command| {
        format!(
            "job \"{name}\" {{\ntype = \"{kind}\"\n{}group \"g\" {{\ntask \"t\" {{\ndriver = \"raw_exec\"\nconfig {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"{command}\"]\n}}\n}}\n}}\n}}",
            if kind == "system" { "update {\nmin_healthy_time = \"50ms\"\n}\n" } else { "" }
        )
    };
    let jobs = [
        idle("none", "count = 0"),
        idle("ungated", "update {\nmax_parallel = 0\n}"),
        launcher("nightly", "periodic {\ncrons = [\"0 3 1 1 *\"]\n}"),
        launcher("on-demand", "parameterized {}"),
        on_each_node("everywhere", "system", "exec sleep 600"),
        on_each_node("once-everywhere", "sysbatch", "true"),
    ];
    for (nth, job) in jobs.iter().enumerate() {
        sandbox.write(&format!("{nth}.nomad.hcl"), job);
    }
    sandbox.ok(APPLY).says("Done: 6 jobs.");
    sandbox.ok(DETAILED);
}
