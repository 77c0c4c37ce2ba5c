//! What the reconciler remembers: failures, rollbacks, suspensions and finished work.

use trueup::testing::Sandbox;
use trueup::testing::jobs::{batch, crashing, service, slow};

use crate::support::watching::WatchSandbox;

fn with_a_reverted_web() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    sandbox.put(crashing("web").update("auto_revert = true"));
    sandbox.run(&["reconcile"]).exits(5).says("no database").says("reverted");
    assert_eq!(sandbox.version("web"), 2);
    sandbox
}

#[test]
fn a_spec_that_failed_is_tried_once_and_held_until_it_changes() {
    let sandbox = with_a_reverted_web();
    for _ in 0..10 {
        sandbox.run(&["reconcile"]).exits(8).says("held").says("code 1");
    }
    sandbox.put(service("api", "1"));
    sandbox.run(&["apply"]).exits(8).says("--retry web");
    assert_eq!(sandbox.running("api").len(), 1);
    assert_eq!(sandbox.status_of("web")["sync"], "held");

    let watcher = sandbox.watch(&[]);
    watcher.until_it_says("web is left alone");
    assert_eq!(sandbox.version("web"), 2);
    sandbox.put(service("web", "fixed"));
    sandbox.until_it_runs("web", "fixed");
}

#[test]
fn retry_and_resume_each_try_a_held_spec_once_more() {
    let sandbox = with_a_reverted_web();
    sandbox.run(&["apply", "--retry", "wbe"]).exits(3);
    sandbox.run(&["apply", "--retry", "web"]).exits(5);
    assert_eq!(sandbox.version("web"), 4);
    sandbox.ok(&["resume", "web"]);
    sandbox.run(&["reconcile"]).exits(5);
    sandbox.run(&["reconcile"]).exits(8);
    assert_eq!(sandbox.version("web"), 6);
}

#[test]
fn a_rollback_survives_an_unrelated_commit_and_the_fix_deploys_by_itself() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&[]);
    sandbox.put(service("web", "2"));
    watcher.until_it_has_said("in sync", 2);
    sandbox.ok(&["rollback", "web"]);
    watcher.until_it_says("rolled back to version 0");
    sandbox.put(service("api", "1"));
    sandbox.until_it_runs("api", "1");
    sandbox.until_it_runs("web", "1");
    sandbox.put(service("web", "3"));
    sandbox.until_it_runs("web", "3");
}

#[test]
fn a_newer_commit_supersedes_a_rollout_at_once_and_its_neighbours_wait_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.put(slow("web"));
    sandbox.put(batch(
        "long",
        &format!("until [ -e {} ]; do sleep 0.1; done", sandbox.path("go").display()),
    ));
    let watcher = sandbox.watch(&[]);
    sandbox.until_it_runs("web", "slow");
    sandbox.put(service("web", "fixed"));
    watcher.until_it_says("web: healthy at version 1");
    std::fs::write(sandbox.path("go"), "").unwrap();
    watcher.until_it_says("long: succeeded");
    assert_eq!(sandbox.allocations("long").len(), 1);
}

#[test]
fn a_suspended_job_is_left_alone_until_it_is_resumed() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&[]);
    sandbox.ok(&["suspend", "web"]);
    sandbox.stop_by_hand("web");
    sandbox.put(service("web", "2"));
    watcher.until_it_says("it is suspended");
    sandbox.ok(&["apply"]).says("suspended");
    assert_eq!(
        (sandbox.running("web").len(), &sandbox.status_of("web")["sync"]),
        (0, &"suspended".into())
    );
    sandbox.ok(&["resume", "web"]);
    sandbox.until_it_runs("web", "2");
}

#[test]
fn a_job_without_room_is_not_held_and_the_watcher_sees_it_through_once_there_is() {
    let sandbox = Sandbox::with_settings("memory_total_mb = 400", "");
    sandbox.put(service("first", "1"));
    sandbox.ok(&["apply"]);
    sandbox.put(service("second", "1"));
    let watcher = sandbox.watch(&["--placement-timeout", "0s"]);
    watcher.until_it_says("second: next attempt in 15s");
    sandbox.put(service("first", "1").group("count = 0"));
    watcher.until_it_says("in sync");
    assert_eq!((sandbox.running("second").len(), sandbox.version("second")), (1, 0));
}

#[test]
fn a_batch_job_runs_once_for_each_spec_even_after_the_cluster_has_forgotten_it() {
    let sandbox = Sandbox::new();
    let runs = sandbox.path("runs");
    let job = |line: &str| batch("once", &format!("echo {line} >> {}", runs.display()));
    sandbox.put(job("first"));
    for command in [&["apply"][..], &["gc"], &["reconcile"], &["agent", "stop"], &["apply"]] {
        sandbox.ok(command);
    }
    assert_eq!(sandbox.try_api("GET", "/v1/job/once", "").unwrap().0, 404);
    assert_eq!(sandbox.status_of("once")["health"], "succeeded");
    sandbox.put(job("second"));
    sandbox.ok(&["apply"]);
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "first\nsecond\n");
}

#[test]
fn a_closed_window_holds_back_reconcile_without_a_failure() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "trueup.hcl",
        "deploy_window {\ncron = \"* * * * *\"\nduration = \"1h\"\ndeny = true\n}",
    );
    sandbox.put(service("web", "1"));
    sandbox.ok(&["reconcile"]).says("no deploy window is open");
    assert_eq!(sandbox.try_api("GET", "/v1/job/web", "").unwrap().0, 404);
    sandbox.ok(&["apply", "--ignore-windows"]);
    assert_eq!(sandbox.running("web").len(), 1);
}

#[test]
fn history_says_who_changed_what_and_when() {
    let sandbox = Sandbox::new();
    for (version, subject) in [("1", "Start the shop"), ("2", "Sleep \u{1b}[2Jbetter")] {
        sandbox.put(service("web", version));
        sandbox.commit(subject);
        sandbox.ok(&["apply"]);
    }
    let newest = &sandbox.ok(&["history", "web", "--format", "json"]).json()["versions"][0];
    assert_eq!(newest["commit"]["id"], sandbox.git(&["rev-parse", "HEAD"]));
    assert_eq!(sandbox.status_of("web")["revision"], newest["commit"]["id"]);
    sandbox
        .ok(&["history", "web"])
        .says("trueup tests")
        .says("config.args")
        .says("Start the shop")
        .never_says("\u{1b}");
}
