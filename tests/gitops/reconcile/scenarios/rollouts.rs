//! Services: how a change rolls, fails, waits and is undone.

use serde_json::Value;

use crate::stage::Stage;

/// Long enough that a task which ends at once is never taken for healthy on a busy machine.
const PROOF: &str = "min_healthy_time = \"2s\"";

pub fn a_service_is_created_changed_and_removed(stage: &Stage) {
    let first = stage.service("web", "one").group("count = 2");
    stage.put(&first);
    stage.plan().exits(2);
    stage.ok(&["apply"]).says("healthy at version 0");
    stage.plan().exits(0);
    let before = stage.allocs("web", "running");
    assert_eq!(before.len(), 2);
    let row = &stage.ok(&["status", "--format", "json"]).json()["jobs"];
    let row = row.as_array().unwrap().iter().find(|row| row["job"] == "web").unwrap();
    assert_eq!([&row["sync"], &row["health"]], ["in sync", "healthy"]);
    stage.ok(&["status", "web"]).says(&before[0][..8]);
    stage.ok(&["logs", "web"]).says("says one");

    stage.apply(&first.task("kill_timeout = \"7s\"")).exits(0).says("healthy at version 1");
    assert_eq!(stage.allocs("web", "running"), before, "a change in place replaced allocations");
    stage
        .apply(&stage.service("web", "two").group("count = 2"))
        .exits(0)
        .says("healthy at version 2");
    assert!(stage.allocs("web", "running").iter().all(|id| !before.contains(id)));
    assert_eq!(stage.notes(), ["one", "one", "two", "two"]);

    let history = stage.ok(&["history", "web", "--format", "json"]).json();
    let column = |name| {
        Vec::from_iter(
            history["versions"].as_array().unwrap().iter().map(|it| it[name].to_string()),
        )
    };
    assert_eq!(column("version"), ["2", "1", "0"]);
    assert_eq!(column("rollout"), ["\"successful\""; 3]);
    assert_eq!(
        column("changed"),
        [r#"["config.args","kill_timeout"]"#, r#"["kill_timeout"]"#, "null"]
    );

    stage.remove("web.nomad.hcl");
    stage.run(&["apply"]).exits(8).says("--force-prune");
    stage.ok(&["apply", "--force-prune"]).says("stopped");
    assert!(stage.allocs("web", "running").is_empty());
    stage.plan().exits(0);
}

pub fn a_canary_awaits_promotion_and_names_the_command(stage: &Stage) {
    let version = |word| stage.service("shop", word).update("canary = 1");
    stage.apply(&version("one")).exits(0);
    stage.run(&["promote", "shop"]).exits(3).says("no canaries");
    stage.apply(&version("two")).exits(9).says("trueup promote shop");
    assert_eq!(stage.allocs("shop", "running").len(), 2);
    stage.run(&["apply"]).exits(9).says("trueup promote shop");
    stage.ok(&["promote", "shop"]).says("healthy at version 1");
    assert_eq!(stage.allocs("shop", "running").len(), 1);
    stage.plan().exits(0);
    stage
        .apply(&version("three").update("auto_promote = true"))
        .exits(0)
        .says("healthy at version 2");
    assert_eq!(stage.notes(), ["one", "two", "three"]);
}

pub fn a_rollback_holds_the_spec_until_it_changes(stage: &Stage) {
    stage.apply(&stage.service("blog", "one")).exits(0);
    stage.run(&["rollback", "blog"]).exits(3).says("no earlier stable version");
    stage.apply(&stage.service("blog", "two")).exits(0);
    stage.ok(&["rollback", "blog"]).says("healthy at version 2");
    stage.run(&["apply"]).exits(8).says("rolled back to version 0");
    stage.apply(&stage.service("blog", "three")).exits(0).says("healthy at version 3");
    assert_eq!(stage.notes(), ["one", "two", "one", "three"]);
}

pub fn a_failed_rollout_and_its_revert_are_two_things(stage: &Stage) {
    let good = stage.service("api", "good").update("auto_revert = true");
    stage.apply(&good).exits(0);
    let bad = good.script("echo bad >> $NOTES; echo no database >&2; exit 3").update(PROOF);
    let failed = stage.apply(&bad).exits(5).says("failed: task main: Exited with code 3");
    failed.says("| no database").says("reverted: healthy at version 2");
    stage.run(&["apply"]).exits(8).says("--retry api");
    assert_eq!(stage.version("api"), 2);
    assert_eq!(stage.notes(), ["good", "bad", "good"]);
}

/// Its progress deadline is ten minutes, which no test waits for.
pub fn a_rollout_that_cannot_succeed_fails_at_once(stage: &Stage) {
    let gate = stage.path("gate");
    let script = format!("echo try >> $NOTES; test -e {gate:?} && exec sleep 600");
    stage
        .apply(&stage.service("queue", "").script(&script).update(PROOF))
        .exits(5)
        .says("failed: task main: ");
    crate::support::until("the deployment has failed", || {
        (stage.get("/v1/job/queue/deployment")["Status"] == "failed").then_some(())
    });
    stage.run(&["apply"]).exits(8).says("held");
    std::fs::write(gate, "").unwrap();
    stage.ok(&["apply", "--retry", "queue"]).says("healthy at version 1");
    assert_eq!(stage.notes(), ["try", "try"]);
    stage.plan().exits(0);
}

pub fn a_check_that_never_passes_fails_the_rollout(stage: &Stage) {
    // The deadline leaves a busy machine time to start the task and check it.
    let deaf = stage.service("deaf", "up").update("healthy_deadline = \"12s\"").group(
        r#"network {
             port "http" {}
           }
           service {
             name     = "deaf"
             provider = "nomad"
             port     = "http"
             check {
               name     = "listens"
               type     = "tcp"
               interval = "1s"
               timeout  = "1s"
             }
           }"#,
    );
    stage.apply(&deaf).exits(5).says("listens").says("connection refused");
}

pub fn a_job_that_does_not_fit_says_why_and_its_fix_is_placed(stage: &Stage) {
    let job = stage.service("huge", "up");
    stage.put(&job.memory(9_000_000));
    stage.plan().exits(4).says("1 of 1 lacks memory");
    stage
        .run(&["apply", "--placement-timeout", "1s"])
        .exits(4)
        .says("cannot be placed: 1 of 1 lacks memory");
    stage.ok(&["status"]).says("waiting for a node");
    stage.apply(&job).exits(0).says("healthy at version 1");
}

pub fn the_next_apply_takes_up_a_wait_that_timed_out(stage: &Stage) {
    let gate = stage.path("gate");
    stage.put(
        &stage.batch(
            "slow",
            &format!("echo ran >> $NOTES; until test -e {gate:?}; do sleep 0.1; done"),
        ),
    );
    stage.ok(&["apply", "--detach"]).says("not waited for");
    stage.run(&["apply", "--timeout", "1s"]).exits(6).says("timed out");
    std::fs::write(gate, "").unwrap();
    stage.ok(&["apply"]).says("succeeded");
    assert_eq!(stage.notes(), ["ran"]);
}

pub fn a_restart_keeps_the_allocations(stage: &Stage) {
    stage.apply(&stage.service("cache", "up").group("count = 2")).exits(0);
    let before = stage.allocs("cache", "running");
    stage.ok(&["restart", "cache"]).says("2 of 2 restarted");
    crate::support::until("both have started again", || (stage.notes().len() == 4).then_some(()));
    assert_eq!(stage.allocs("cache", "running"), before);
    assert_eq!(stage.version("cache"), 0);
}

pub fn services_without_a_deployment_are_waited_for(stage: &Stage) {
    let at_once = stage.service("eager", "up").update("max_parallel = 0");
    stage.apply(&at_once).exits(0).says("running at version 0");
    assert_eq!(stage.allocs("eager", "running").len(), 1);
    assert_eq!(stage.get("/v1/job/eager/deployment"), Value::Null);
    stage.apply(&at_once.group("count = 0")).exits(0).says("scaled to zero at version 1");
    assert!(stage.allocs("eager", "running").is_empty());
    stage.plan().exits(0);
}

pub fn a_running_task_is_entered_and_followed(stage: &Stage) {
    stage
        .apply(&stage.service("shell", "").script("touch local/in; exec tail -f local/in"))
        .exits(0);
    let follower = stage.spawn(&["logs", "-f", "shell"]);
    let inside = "echo typed >> $NOMAD_TASK_DIR/in; echo in $NOMAD_JOB_NAME; exit 42";
    stage.run(&["exec", "shell", "--", "/bin/sh", "-c", inside]).exits(42).says("in shell");
    follower.until_it_says("typed");
}

pub fn a_watcher_deploys_each_change(stage: &Stage) {
    stage.put(&stage.service("watched", "one"));
    let watcher = stage.spawn(&["reconcile", "--watch"]);
    watcher.until_it_says("healthy at version 0");
    stage.put(&stage.service("watched", "two"));
    watcher.until_it_says("healthy at version 1");
    watcher.signal(rustix::process::Signal::TERM);
    watcher.finish().exits(0);
    assert_eq!(stage.notes(), ["one", "two"]);

    stage.ok(&["suspend", "watched"]);
    stage.put(&stage.service("watched", "three"));
    stage.ok(&["reconcile"]).says("suspended");
    stage.ok(&["resume", "watched"]);
    stage.ok(&["reconcile"]).says("healthy at version 2");
}
