//! If a reconciler is killed at any of its writes and run again, the result is that of an
//! undisturbed run.

use rustix::process::Signal;
use serde_json::{Value, json};
use trueup::testing::jobs::{batch, crashing, service, slow};
use trueup::testing::{Sandbox, is_alive, until};

use crate::support::api_proxy::ApiProxy;

/// Collects everything by which a user could tell two runs apart.
fn outcome(sandbox: &Sandbox) -> Value {
    let describe = |job: &Value| {
        let id = job["ID"].as_str().unwrap();
        let (status, allocations) = (sandbox.status_of(id), sandbox.allocations(id));
        let record = sandbox.get(&format!("/v1/var/trueup/jobs/{id}"));
        let record: Value =
            serde_json::from_str(record["Items"]["record"].as_str().unwrap()).unwrap();
        json!({
            "job": id,
            "stopped": job["Stop"],
            "version": sandbox.version(id),
            "allocations": allocations.len(),
            "running": sandbox.running(id).len(),
            "status": [&status["sync"], &status["health"]],
            "record": [&record["owner"], &record["standing"]["state"]],
        })
    };
    let jobs: Vec<_> = sandbox.get("/v1/jobs").as_array().unwrap().iter().map(describe).collect();
    json!({"jobs": jobs, "plan": sandbox.run(&["plan", "--detailed-exitcode"]).code})
}

/// Kills a run after `writes` writes, runs it again, and returns the outcome. Returns `None` if the
/// run ended without trying another write, except for `usize::MAX`, which asks for an undisturbed
/// run.
fn after_a_kill(prepare: fn(&Sandbox), writes: usize, code: i32) -> Option<Value> {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    let proxy = ApiProxy::allowing(&sandbox, writes);
    let reconciler = sandbox.spawn(&["reconcile", "--address", &proxy.address]);
    until("it writes or ends", || {
        (proxy.is_holding() || !is_alive(reconciler.pid())).then_some(())
    });
    if !proxy.is_holding() {
        reconciler.finish().exits(code);
        return (writes == usize::MAX).then(|| outcome(&sandbox));
    }
    reconciler.signal(Signal::KILL);
    reconciler.finish();
    sandbox.run(&["reconcile"]).exits(code);
    Some(outcome(&sandbox))
}

/// Compares the outcome of a kill at each write with an undisturbed run. Returns the number of
/// writes.
fn kill_at_each_write(prepare: fn(&Sandbox), code: i32) -> usize {
    let undisturbed = after_a_kill(prepare, usize::MAX, code).unwrap();
    let outcomes = (0..).map_while(|writes| Some((writes, after_a_kill(prepare, writes, code)?)));
    outcomes
        .inspect(|(writes, outcome)| {
            assert_eq!(*outcome, undisturbed, "killed after {writes} writes")
        })
        .count()
}

#[test]
fn a_migration_an_update_and_a_removal_survive_a_kill_at_each_write() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.write("trueup.hcl", "name = \"shop\"");
        sandbox.put(service("web", "1"));
        sandbox.put(service("old", "1"));
        sandbox.ok(&["apply"]);
        sandbox.write("trueup.hcl", "name = \"shop\"\njob \"web\" { after = [\"migrate\"] }");
        sandbox.put(batch("migrate", "true"));
        sandbox.put(service("web", "2"));
        sandbox.remove("old.nomad.hcl");
    };
    assert_eq!(kill_at_each_write(prepare, 0), 15);
}

#[test]
fn a_rollout_that_fails_and_reverts_is_tried_once_whichever_write_is_the_last() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.write("trueup.hcl", "name = \"shop\"");
        sandbox.put(service("web", "1"));
        sandbox.ok(&["apply"]);
        sandbox.put(crashing("web").update("auto_revert = true"));
    };
    assert!(kill_at_each_write(prepare, 5) >= 4);
}

/// The record and the job are written, and the run dies before it can record the submission.
fn kill_after_submitting(sandbox: &Sandbox, writes: usize) {
    let proxy = ApiProxy::allowing(sandbox, writes);
    let killed = sandbox.spawn(&["reconcile", "--address", &proxy.address]);
    until("it has submitted the job", || proxy.is_holding().then_some(()));
    killed.signal(Signal::KILL);
    killed.finish();
    drop(proxy);
    std::fs::remove_file(sandbox.path("proxy.sock")).unwrap();
}

#[test]
fn the_run_after_a_kill_does_not_take_the_jobs_own_revert_for_another_writer() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    let cue = sandbox.path("fail-now");
    let script = format!("until [ -e {} ]; do sleep 0.05; done; exit 1", cue.display());
    sandbox.put(slow("web").script(&script).update("auto_revert = true"));

    kill_after_submitting(&sandbox, 2);

    // The next run plans while the rollout is running, and can write only after the revert.
    let proxy = ApiProxy::allowing(&sandbox, 0);
    let next = sandbox.spawn(&["reconcile", "--address", &proxy.address]);
    until("it has planned", || proxy.is_holding().then_some(()));
    std::fs::write(&cue, "").unwrap();
    until("the job is reverted", || (sandbox.version("web") == 2).then_some(()));
    proxy.release();

    next.finish().exits(5);
    assert_eq!(sandbox.version("web"), 2);
}

#[test]
fn the_run_after_a_kill_records_the_submission_even_if_it_does_not_wait() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.commit("First");
    sandbox.ok(&["apply"]);
    sandbox.put(slow("web"));
    let submitted = sandbox.commit("Second");
    // The source's record is written too, because the commit is new.
    kill_after_submitting(&sandbox, 3);
    sandbox.commit("Third, which changes no job");

    sandbox.ok(&["apply", "--detach"]);

    let record = sandbox.get("/v1/var/trueup/jobs/web");
    let record: Value = serde_json::from_str(record["Items"]["record"].as_str().unwrap()).unwrap();
    assert_eq!(record["standing"]["state"], "rolling");
    assert_eq!(record["job_index"], sandbox.get("/v1/job/web")["JobModifyIndex"]);
    assert_eq!([&record["revision"], &record["history"][1]["commit"]["id"]], [&submitted; 2]);
    assert_eq!(sandbox.version("web"), 1);
}
