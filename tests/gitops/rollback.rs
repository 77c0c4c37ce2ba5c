//! Where a source's rollback meets other features. The scenarios have its plain course on both targets.

use std::fs;

use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, until_true};

use super::status::CLOSED;
use crate::support::watching::WatchSandbox;

/// Applies two commits, and rolls back to the first, whose id it returns.
fn rolled_back(sandbox: &Sandbox, change: impl FnOnce()) -> String {
    let first = sandbox.commit("First");
    sandbox.ok(&["apply"]);
    change();
    sandbox.commit("Second");
    sandbox.ok(&["apply"]);
    sandbox.ok(&["rollback", "--to", &first]);
    first
}

#[test]
fn a_rollback_keeps_sticky_data_and_protected_jobs_and_holds_against_a_watcher() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let first = sandbox.commit("Start");
    let watcher = sandbox.watch_in_sync(&["--ref", "HEAD"]);
    let (starts, keep) = (sandbox.path("starts"), "job \"db\" {\nprune = false\n}\n");
    let script =
        format!("echo x >> ../alloc/data/n; wc -l < ../alloc/data/n >> {starts:?}; exec sleep 600");
    sandbox.put(service("cache", "").script(&script).group("ephemeral_disk {\nsticky = true\n}"));
    sandbox.put(service("db", "1"));
    sandbox.put(service("web", "2"));
    sandbox.write("trueup.hcl", keep);
    let second = sandbox.commit("Grow");
    watcher.until_it_says(&format!("in sync at {}", &second[..8]));
    sandbox.write("trueup.hcl", &format!("{keep}{CLOSED}"));
    sandbox.put(service("web", "3"));
    sandbox.commit("Freeze");
    until_true("the change waits", || sandbox.status_of("web")["sync"] == "pending");

    sandbox.run(&["rollback", "web", "--to", &first]).exits(3).says("`trueup history JOB`");
    sandbox.run(&["rollback", "web", "--force-prune"]).exits(3).says("reads no source");
    sandbox.ok(&["rollback", "--to", &first]).says("db has no job file any more, and is kept");
    sandbox.write("trueup.hcl", keep);
    let thawed = sandbox.commit("Thaw");
    until_true("the watcher has seen it", || {
        sandbox.ok(&["status", "--format", "json"]).json()["applied"][0]["revision"] == thawed
    });
    watcher.until_it_says("web is left alone: its source was rolled back");
    sandbox.until_it_runs("web", "1");

    sandbox.ok(&["resume", "cache"]);
    until_true("its data is back", || fs::read_to_string(&starts).unwrap() == "1\n2\n");
    assert_eq!(sandbox.status_of("web")["sync"], "held");
    sandbox.ok(&["resume", "web"]);
    sandbox.until_it_runs("web", "3");
}

#[test]
fn a_fix_after_a_rolled_back_rename_stops_the_old_job() {
    let sandbox = Sandbox::new();
    sandbox.put(service("old", "1"));
    rolled_back(&sandbox, || {
        sandbox.remove("old.nomad.hcl");
        sandbox.put(service("new", "1"));
        sandbox.write("trueup.hcl", "job \"new\" {\nmoved_from = \"old\"\n}\n");
    });
    let running = || ["old", "new"].map(|job| sandbox.running(job).len());
    sandbox.run(&["apply"]).exits(8);
    assert_eq!(running(), [1, 0]);
    sandbox.put(service("new", "2"));
    sandbox.commit("Mend it");
    sandbox.ok(&["apply"]);
    assert_eq!(running(), [0, 1]);
}

#[test]
fn neither_another_branch_nor_an_uncommitted_edit_ends_a_hold() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let first = rolled_back(&sandbox, || sandbox.put(service("web", "2")));
    sandbox.put(service("web", "3"));
    sandbox.ok(&["apply"]);
    sandbox.git(&["checkout", "."]);
    sandbox.run(&["apply"]).exits(8);
    sandbox.ok(&["rollback", "--to", &first]);

    sandbox.git(&["checkout", "-b", "side", &first]);
    sandbox.write("README", "Jobs.");
    let side = sandbox.commit("Add a readme");
    sandbox.run(&["apply"]);
    sandbox.git(&["checkout", "-"]);
    sandbox.run(&["rollback", "--to", &side]).exits(3).says("not in the history");
    sandbox.run(&["apply"]).exits(8).says("rolled back");
    sandbox.until_it_runs("web", "1");
}

#[test]
fn a_held_job_that_is_stopped_is_down_and_a_resumed_one_is_pending() {
    let sandbox = Sandbox::new();
    sandbox.put(service("api", "1"));
    sandbox.put(service("web", "1"));
    rolled_back(&sandbox, || {
        ["api", "web"].into_iter().for_each(|job| sandbox.put(service(job, "2")))
    });
    sandbox.stop_by_hand("web");
    let status = sandbox.ok(&["status", "--format", "json"]).json();
    assert!(
        status["jobs"][0]["why"]
            .as_str()
            .unwrap()
            .starts_with("it was stopped by something else; ")
    );
    sandbox.ok(&["resume", "api"]);
    assert_eq!(
        [&sandbox.status_of("api")["sync"], &sandbox.status_of("web")["sync"]],
        ["pending", "held"]
    );
    sandbox.ok(&["resume", "api"]).says("neither suspended nor held");
}

#[test]
fn a_job_that_was_brought_back_goes_again_whatever_its_old_settings_say() {
    let sandbox = Sandbox::new();
    sandbox.put(service("db", "1"));
    sandbox.put(service("web", "1"));
    sandbox.write("trueup.hcl", "job \"db\" {\nprune = false\n}\n");
    rolled_back(&sandbox, || {
        sandbox.ok(&["destroy", "--yes", "db.nomad.hcl"]);
        ["db.nomad.hcl", "trueup.hcl"].into_iter().for_each(|file| sandbox.remove(file));
    });
    assert_eq!(sandbox.running("db").len(), 1);
    sandbox.ok(&["resume"]);
    sandbox.ok(&["apply"]).says("- remove db");
}
