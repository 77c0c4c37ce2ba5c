//! Services: how a change rolls, fails, waits and is undone.

use serde_json::Value;
use trueup::testing::until;

use crate::support::target::Target;

/// Long enough that a task which ends at once is never taken for healthy on a busy machine.
const LONG_MIN_HEALTHY_TIME: &str = "min_healthy_time = \"2s\"";

pub fn a_service_is_created_changed_and_removed(target: &Target) {
    let first = target.service("web", "one").group("count = 2");
    target.put(&first);
    target.plan().exits(2);
    target.ok(&["apply"]).says("healthy at version 0");
    target.plan().exits(0);
    let before = target.allocs("web", "running");
    assert_eq!(before.len(), 2);
    let row = &target.ok(&["status", "--format", "json"]).json()["jobs"];
    let row = row.as_array().unwrap().iter().find(|row| row["job"] == "web").unwrap();
    assert_eq!([&row["sync"], &row["health"]], ["in sync", "healthy"]);
    target.ok(&["status", "web"]).says(&before[0][..8]);
    target.ok(&["logs", "web"]).says("says one");

    target.apply(&first.task("kill_timeout = \"7s\"")).exits(0).says("healthy at version 1");
    assert_eq!(target.allocs("web", "running"), before, "a change in place replaced allocations");
    target
        .apply(&target.service("web", "two").group("count = 2"))
        .exits(0)
        .says("healthy at version 2");
    assert!(target.allocs("web", "running").iter().all(|id| !before.contains(id)));
    assert_eq!(target.notes(), ["one", "one", "two", "two"]);

    let history = target.ok(&["history", "web", "--format", "json"]).json();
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

    target.remove("web.nomad.hcl");
    target.run(&["apply"]).exits(8).says("--force-prune");
    target.ok(&["apply", "--force-prune"]).says("stopped");
    assert!(target.allocs("web", "running").is_empty());
    target.plan().exits(0);
}

pub fn a_canary_awaits_promotion_and_names_the_command(target: &Target) {
    let version = |word| target.service("shop", word).update("canary = 1");
    target.apply(&version("one")).exits(0);
    target.run(&["promote", "shop"]).exits(3).says("no canaries");
    target.apply(&version("two")).exits(9).says("trueup promote shop");
    assert_eq!(target.allocs("shop", "running").len(), 2);
    target.run(&["apply"]).exits(9).says("trueup promote shop");
    target.ok(&["promote", "shop"]).says("healthy at version 1");
    assert_eq!(target.allocs("shop", "running").len(), 1);
    target.plan().exits(0);
    target
        .apply(&version("three").update("auto_promote = true"))
        .exits(0)
        .says("healthy at version 2");
    assert_eq!(target.notes(), ["one", "two", "three"]);
}

pub fn a_rollback_holds_the_spec_until_it_changes(target: &Target) {
    target.apply(&target.service("blog", "one")).exits(0);
    target.run(&["rollback", "blog"]).exits(3).says("no earlier stable version");
    target.apply(&target.service("blog", "two")).exits(0);
    target.ok(&["rollback", "blog"]).says("healthy at version 2");
    target.run(&["apply"]).exits(8).says("rolled back to version 0");
    target.apply(&target.service("blog", "three")).exits(0).says("healthy at version 3");
    assert_eq!(target.notes(), ["one", "two", "one", "three"]);
}

pub fn a_failed_rollout_and_its_revert_are_two_things(target: &Target) {
    let good = target.service("api", "good").update("auto_revert = true");
    target.apply(&good).exits(0);
    let bad = good
        .script("echo bad >> $NOTES; echo no database >&2; exit 3")
        .update(LONG_MIN_HEALTHY_TIME);
    let failed = target.apply(&bad).exits(5).says("failed: task main: Exited with code 3");
    failed.says("| no database").says("reverted: healthy at version 2");
    target.run(&["apply"]).exits(8).says("--retry api");
    assert_eq!(target.version("api"), 2);
    assert_eq!(target.notes(), ["good", "bad", "good"]);
}

/// The job's progress deadline is ten minutes, so the test times out if `apply` waits for that.
pub fn a_rollout_that_cannot_succeed_fails_at_once(target: &Target) {
    let signal_file = target.path("go");
    let script = format!("echo try >> $NOTES; test -e {signal_file:?} && exec sleep 600");
    target
        .apply(&target.service("queue", "").script(&script).update(LONG_MIN_HEALTHY_TIME))
        .exits(5)
        .says("failed: task main: ");
    until("the deployment has failed", || {
        (target.get("/v1/job/queue/deployment")["Status"] == "failed").then_some(())
    });
    target.run(&["apply"]).exits(8).says("held");
    std::fs::write(signal_file, "").unwrap();
    target.ok(&["apply", "--retry", "queue"]).says("healthy at version 1");
    assert_eq!(target.notes(), ["try", "try"]);
    target.plan().exits(0);
}

pub fn a_check_that_never_passes_fails_the_rollout(target: &Target) {
    // The deadline leaves a busy machine time to start the task and check it.
    let never_listening = target.service("deaf", "up").update("healthy_deadline = \"12s\"").group(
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
    target.apply(&never_listening).exits(5).says("listens").says("connection refused");
}

pub fn a_job_that_does_not_fit_says_why_and_its_fix_is_placed(target: &Target) {
    let job = target.service("huge", "up");
    target.put(&job.memory(9_000_000));
    target.plan().exits(4).says("1 of 1 lacks memory");
    target
        .run(&["apply", "--placement-timeout", "1s"])
        .exits(4)
        .says("cannot be placed: 1 of 1 lacks memory");
    target.ok(&["status"]).says("waiting for a node");
    target.apply(&job).exits(0).says("healthy at version 1");
}

pub fn the_next_apply_takes_up_a_wait_that_timed_out(target: &Target) {
    let signal_file = target.path("go");
    target.put(&target.batch(
        "slow",
        &format!("echo ran >> $NOTES; until test -e {signal_file:?}; do sleep 0.1; done"),
    ));
    target.ok(&["apply", "--detach"]).says("not waited for");
    target.run(&["apply", "--timeout", "1s"]).exits(6).says("timed out");
    std::fs::write(signal_file, "").unwrap();
    target.ok(&["apply"]).says("succeeded");
    assert_eq!(target.notes(), ["ran"]);
}

pub fn a_restart_keeps_the_allocations(target: &Target) {
    target.apply(&target.service("cache", "up").group("count = 2")).exits(0);
    let before = target.allocs("cache", "running");
    target.ok(&["restart", "cache"]).says("2 of 2 restarted");
    until("both have started again", || (target.notes().len() == 4).then_some(()));
    assert_eq!(target.allocs("cache", "running"), before);
    assert_eq!(target.version("cache"), 0);
}

pub fn services_without_a_deployment_are_waited_for(target: &Target) {
    let at_once = target.service("eager", "up").update("max_parallel = 0");
    target.apply(&at_once).exits(0).says("running at version 0");
    assert_eq!(target.allocs("eager", "running").len(), 1);
    assert_eq!(target.get("/v1/job/eager/deployment"), Value::Null);
    target.apply(&at_once.group("count = 0")).exits(0).says("scaled to zero at version 1");
    assert!(target.allocs("eager", "running").is_empty());
    target.plan().exits(0);
}

pub fn a_running_task_is_entered_and_followed(target: &Target) {
    target
        .apply(&target.service("shell", "").script("touch local/in; exec tail -f local/in"))
        .exits(0);
    let follower = target.spawn(&["logs", "-f", "shell"]);
    let inside = "echo typed >> $NOMAD_TASK_DIR/in; echo in $NOMAD_JOB_NAME; exit 42";
    target.run(&["exec", "shell", "--", "/bin/sh", "-c", inside]).exits(42).says("in shell");
    follower.until_it_says("typed");
}

pub fn a_watcher_deploys_each_change(target: &Target) {
    target.put(&target.service("watched", "one"));
    let watcher = target.spawn(&["reconcile", "--watch"]);
    watcher.until_it_says("healthy at version 0");
    target.put(&target.service("watched", "two"));
    watcher.until_it_says("healthy at version 1");
    watcher.signal(rustix::process::Signal::TERM);
    watcher.finish().exits(0);
    assert_eq!(target.notes(), ["one", "two"]);

    target.ok(&["suspend", "watched"]);
    target.put(&target.service("watched", "three"));
    target.ok(&["reconcile"]).says("suspended");
    target.ok(&["resume", "watched"]);
    target.ok(&["reconcile"]).says("healthy at version 2");
}

pub fn a_service_that_waits_out_a_delay_is_started_now(target: &Target) {
    let restart = "restart {\nattempts = 5\ndelay = \"10m\"\ninterval = \"2h\"\n}";
    let reschedule =
        "reschedule {\ndelay = \"10m\"\ndelay_function = \"constant\"\nunlimited = true\n}";
    for (name, policy) in [("restarted", restart), ("rescheduled", reschedule)] {
        let marker = target.path(name);
        let broken = |slot: u32| marker.with_extension(slot.to_string());
        let script = format!(
            "until test -e {}.$NOMAD_ALLOC_INDEX; do sleep 0.1; done; exit 1",
            marker.display()
        );
        target
            .apply(&target.service(name, "").script(&script).group("count = 2").group(policy))
            .exits(0);
        let status = || target.ok(&["status", name, "--format", "json"]).json();
        let retry = ["apply", "--retry", name];
        for (command, down) in [(&["restart", name][..], 2), (&retry, 1), (&retry, 2)] {
            (0..down).for_each(|slot| std::fs::write(broken(slot), "").unwrap());
            until("it waits", || {
                Some(status())
                    .filter(|it| it["running"] == 2 - down && it["next_attempt"].is_string())
            });
            target.ok(&["status"]).says("next attempt in ");
            target.ok(&["status", name]).says(&format!("trueup restart {name}"));
            if down == 2 {
                target.run(&["apply"]).exits(5);
            }
            (0..down).for_each(|slot| std::fs::remove_file(broken(slot)).unwrap());
            target.ok(command);
            assert_eq!(
                (&status()["running"], &status()["next_attempt"]),
                (&2.into(), &Value::Null),
                "{command:?}"
            );
        }
    }
}
