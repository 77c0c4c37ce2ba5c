//! Runs of different commits: late pipelines, branches and races.

use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, until};

use crate::support::api_proxy::ApiProxy;

fn commit(sandbox: &Sandbox, version: &str) -> String {
    sandbox.put(service("web", version));
    sandbox.commit(version)
}

fn applied() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let first = commit(&sandbox, "good");
    sandbox.ok(&["apply"]);
    (sandbox, first)
}

#[test]
fn a_revert_that_changed_nothing_still_refuses_a_late_pipeline_and_its_saved_plan() {
    let (sandbox, _) = applied();
    let late = commit(&sandbox, "bad");
    sandbox.ok(&["plan", "--out", "../plan"]);
    commit(&sandbox, "good");
    sandbox.ok(&["apply"]);
    sandbox.run(&["apply", "--ref", &late]).exits(8).says("--allow-older");
    sandbox.run(&["apply", "--plan", "../plan"]).exits(8).says("has been applied");
    assert_eq!(sandbox.version("web"), 0);
}

#[test]
fn another_branch_is_refused_unless_it_asks_for_the_same_as_after_a_squash_merge() {
    let (sandbox, first) = applied();
    let topic = commit(&sandbox, "topic");
    sandbox.ok(&["apply"]);
    sandbox.git(&["checkout", "-b", "other", &first]);
    commit(&sandbox, "other");
    sandbox.run(&["apply"]).exits(8).says(&format!("lacks {}", &topic[..7]));

    commit(&sandbox, "topic");
    sandbox.ok(&["apply"]);
    commit(&sandbox, "next");
    sandbox.ok(&["apply"]);
    sandbox.until_it_runs("web", "next");
}

#[test]
fn a_revert_wins_whichever_write_of_the_older_run_it_overtakes() {
    // The older run writes the source's record, the job's record, and the job.
    for writes in 0..3 {
        let (sandbox, _) = applied();
        let older = commit(&sandbox, "bad");
        commit(&sandbox, "good");
        let before = sandbox.processes("web");
        let proxy = ApiProxy::allowing(&sandbox, writes);
        let slow = sandbox.spawn(&["apply", "--ref", &older, "--address", &proxy.address]);
        until("the older run is held up", || proxy.is_holding().then_some(()));
        sandbox.ok(&["apply"]);
        proxy.release();
        slow.finish().exits(8).says("a later commit");
        assert_eq!(sandbox.processes("web"), before, "after {writes} writes");
        sandbox.ok(&["plan", "--detailed-exitcode"]);
    }
}

#[test]
fn a_job_that_an_older_run_creates_too_late_is_stopped_again() {
    let (sandbox, _) = applied();
    sandbox.put(service("extra", "1"));
    let older = sandbox.commit("Add extra");
    sandbox.remove("extra.nomad.hcl");
    sandbox.commit("Drop extra");
    let proxy = ApiProxy::allowing(&sandbox, 2);
    let slow = sandbox.spawn(&["apply", "--ref", &older, "--address", &proxy.address]);
    until("it is about to submit", || proxy.is_holding().then_some(()));
    sandbox.ok(&["apply"]);
    proxy.release();
    slow.finish().exits(8);
    assert_eq!(sandbox.get("/v1/job/extra")["Stop"], true);
}

#[test]
fn a_newer_run_that_loses_a_race_plans_again() {
    let (sandbox, _) = applied();
    let older = commit(&sandbox, "older");
    commit(&sandbox, "newer");
    let proxy = ApiProxy::allowing(&sandbox, 0);
    let newer = sandbox.spawn(&["apply", "--address", &proxy.address]);
    until("it has planned", || proxy.is_holding().then_some(()));
    sandbox.ok(&["apply", "--ref", &older]);
    proxy.release();
    newer.finish().exits(0).says("planned again");
    sandbox.until_it_runs("web", "newer");
}

#[test]
fn a_late_pipeline_that_changes_nothing_opens_no_door_for_the_next_late_one() {
    let (sandbox, _) = applied();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    let mut clones = Vec::new();
    for (name, version) in [("first", "good"), ("bad", "bad"), ("revert", "good")] {
        sandbox.write("README", name);
        commit(&sandbox, version);
        clones.push(format!("../{name}"));
        sandbox.git(&["clone", "--no-local", ".", &format!("../{name}")]);
    }
    sandbox.ok(&[
        "apply",
        &clones[2],
        "--adopt-from",
        sandbox.status_of("web")["owner"].as_str().unwrap(),
    ]);
    sandbox.ok(&["apply", &clones[0]]);
    sandbox.run(&["apply", &clones[1]]).exits(8).says("--allow-older");
    assert_eq!(sandbox.version("web"), 0);
}

#[test]
fn a_branch_that_lacks_a_protection_does_not_lift_it() {
    let (sandbox, first) = applied();
    sandbox.write("trueup.hcl", "job \"web\" { prune = false }");
    sandbox.commit("Protect web");
    sandbox.ok(&["apply"]);
    sandbox.git(&["checkout", "-b", "stale", &first]);
    sandbox.commit("Change nothing");
    for _ in 0..2 {
        sandbox.run(&["apply"]).exits(8).says("this commit lacks");
    }
}
