//! Drift: changes that were made in the cluster and not in the source.

use serde_json::Value;
use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, until};

use crate::support::api_proxy::ApiProxy;
use crate::support::watching::WatchSandbox;

fn scale(count: u32) -> impl FnOnce(&mut Value) {
    move |job| job["TaskGroups"][0]["Count"] = count.into()
}

#[test]
fn drift_is_shown_in_plan_and_status_and_healed_by_apply() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    assert_eq!(
        [&sandbox.status_of("web")["sync"], &sandbox.status_of("web")["health"]],
        ["in sync", "healthy"]
    );
    sandbox.tamper("web", scale(2));
    sandbox.run(&["plan", "--detailed-exitcode"]).exits(2).says("drift").says("2 -> 1");
    assert_eq!(sandbox.status_of("web")["sync"], "drifted");
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.running("web").len(), 1);
}

#[test]
fn an_edit_a_scale_a_stop_and_a_purge_are_healed_without_waiting_for_a_poll() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&[]);
    let delete =
        |query: &str| drop(sandbox.api("DELETE", &format!("/v1/job/web{query}"), &Value::Null));
    let faults: [&dyn Fn(); 4] = [
        &|| {
            sandbox.tamper("web", |job| {
                job["TaskGroups"][0]["Tasks"][0]["Config"]["args"][1] = "exec sleep 9".into()
            })
        },
        &|| sandbox.tamper("web", scale(3)),
        &|| delete(""),
        &|| delete("?purge=true"),
    ];
    for (nth, fault) in faults.iter().enumerate() {
        fault();
        watcher.until_it_has_said("to undo drift", nth + 1);
        watcher.until_it_has_said("in sync", nth + 2);
        sandbox.until_it_runs("web", "1");
    }
}

#[test]
fn without_self_heal_drift_is_only_reported_and_a_commit_still_deploys() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "self_heal = false");
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&[]);
    sandbox.stop_by_hand("web");
    watcher.until_it_says("self_heal is false");
    sandbox.ok(&["reconcile"]).says("self_heal is false");
    assert_eq!(sandbox.get("/v1/job/web")["Stop"], true);
    sandbox.put(service("web", "2"));
    sandbox.until_it_runs("web", "2");
}

#[test]
fn a_job_stopped_by_hand_and_then_changed_deploys_once_and_nothing_more_is_written() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    sandbox.stop_by_hand("web");
    sandbox.put(service("web", "2"));
    sandbox.ok(&["reconcile"]).says("as the source says");

    sandbox.write(
        "web.nomad.hcl",
        &format!("# Reformatted.\n\n{}", service("web", "2").text().replace('\n', "\n  ")),
    );
    let proxy = ApiProxy::open(&sandbox);
    sandbox.ok(&["reconcile", "--address", &proxy.address]);
    assert_eq!((proxy.writes(), sandbox.version("web")), (vec![], 2));
}

#[test]
fn a_value_that_differs_on_each_read_is_warned_of_and_not_redeployed() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1").task("env { RUN = uuidv4() }"));
    sandbox.ok(&["apply"]).says("uuidv4");
    sandbox.ok(&["plan", "--detailed-exitcode"]);
    sandbox.ok(&["reconcile"]);
    assert_eq!(sandbox.version("web"), 0);
}

#[test]
fn an_autoscalers_count_stays_and_a_fixed_one_follows_git() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "job \"listed\" { autoscaled = [\"g\"] }");
    let write = |version: &str, fixed: u32| {
        sandbox.put(service("scaled", version).group("count = 2\nscaling {\nmin = 1\nmax = 9\n}"));
        sandbox.put(service("listed", version).group("count = 2"));
        sandbox.put(service("fixed", version).group(&format!("count = {fixed}")));
    };
    write("1", 1);
    sandbox.ok(&["apply"]);
    ["scaled", "listed"].iter().for_each(|job| sandbox.tamper(job, scale(5)));
    until("they have scaled", || {
        ["scaled", "listed"].iter().all(|job| sandbox.running(job).len() == 5).then_some(())
    });
    sandbox.ok(&["plan", "--detailed-exitcode"]);
    assert_eq!(sandbox.status_of("scaled")["sync"], "in sync");

    write("2", 3);
    sandbox.ok(&["plan"]).says("count: 1 -> 3").never_says("5 -> 2");
    sandbox.ok(&["apply"]);
    assert_eq!(["scaled", "listed", "fixed"].map(|job| sandbox.running(job).len()), [5, 5, 3]);
}

#[test]
fn an_unchanged_service_of_which_nothing_runs_is_no_success() {
    let (sandbox, flag) = (Sandbox::new(), "$NOMAD_ALLOC_DIR/../../../../fail");
    sandbox.put(
        service("web", "1").script(&format!("until [ -e {flag} ]; do sleep 0.1; done; exit 1")),
    );
    sandbox.ok(&["apply"]);
    std::fs::write(sandbox.path("fail"), "").unwrap();
    until("it has failed", || sandbox.running("web").is_empty().then_some(()));
    sandbox.run(&["apply"]).exits(5).says("only 0 of 1").says("Exited with code 1");
    assert_eq!(sandbox.status_of("web")["health"], "degraded");
}

#[test]
fn a_watcher_reads_an_unchanged_job_only_once_and_writes_only_its_lock() {
    let sandbox = Sandbox::new();
    (0..20)
        .for_each(|number| sandbox.put(service(&format!("idle-{number}"), "1").group("count = 0")));
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    let proxy = ApiProxy::open(&sandbox);
    let watcher = sandbox.watch_in_sync(&["--address", &proxy.address]);
    assert!(
        matches!(&proxy.writes()[..], [lock] if lock.contains("/trueup/watchers/")),
        "{:?}",
        proxy.writes()
    );

    sandbox.put(service("web", "2"));
    watcher.until_it_has_said("in sync", 2);
    let count =
        |part: &str| proxy.requests().iter().filter(|request| request.contains(part)).count();
    until("its health has been judged again", || {
        (count("prefix=trueup%2Fwatchers%2F&items") > 1).then_some(())
    });
    assert_eq!(count("/job/idle-0?") + proxy.times_sent("\"id\":\"idle-0\""), 1);
}

#[test]
fn a_system_job_that_is_missing_on_a_node_is_reported() {
    let sandbox = Sandbox::new();
    let script =
        format!("until [ -e {} ]; do sleep 0.1; done; exit 1", sandbox.path("fail").display());
    sandbox.put(service("agent", "1").script(&script).job("type = \"system\""));
    sandbox.ok(&["apply"]);
    sandbox.ok(&["plan"]).never_says("missing");
    std::fs::write(sandbox.path("fail"), "").unwrap();
    until("it has failed", || {
        (sandbox.allocations("agent")[0]["ClientStatus"] == "failed").then_some(())
    });
    sandbox.ok(&["plan"]).says("its allocation is missing on");
}
