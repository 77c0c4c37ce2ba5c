//! When a source cannot be used, no job is stopped or removed, and drift is healed from the last
//! good revision.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;
use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, until};

use crate::support::git_daemon::GitDaemon;
use crate::support::watching::WatchSandbox;

fn staleness(sandbox: &Sandbox) -> Value {
    sandbox.ok(&["status", "--format", "json"]).json()["sources"][0]["stale"].clone()
}

fn assert_heals(sandbox: &Sandbox, job: &str) {
    let version = sandbox.version(job);
    sandbox.api("DELETE", &format!("/v1/job/{job}"), &Value::Null);
    until("it is healed", || (sandbox.version(job) == version + 2).then_some(()));
    sandbox.until_it_runs(job, "1");
}

#[test]
fn a_dead_remote_and_a_lost_cache_leave_the_last_good_revision_in_force_across_a_restart() {
    let mut sandbox = Sandbox::new();
    ["a", "b", "c"].iter().for_each(|name| sandbox.put(service(name, "1")));
    let commit = sandbox.commit("Start");
    let (remote, cache) = (GitDaemon::of(&sandbox), sandbox.path("cache"));
    sandbox.env.push(("XDG_CACHE_HOME".into(), cache.to_str().unwrap().into()));
    let url = remote.url.clone();
    let watcher = sandbox.watch_in_sync(&[&url]);
    assert_eq!(staleness(&sandbox), Value::Null);

    remote.set_down(true);
    watcher.signal(Signal::HUP);
    watcher.until_it_says("the last good revision stays in force");
    assert_heals(&sandbox, "a");
    drop(watcher);
    sandbox.ok(&["status"]).says("has died");

    fs::remove_dir_all(cache).unwrap();
    let watcher = sandbox.watch_in_sync(&[&url]);
    assert_heals(&sandbox, "b");
    until("status says so", || (staleness(&sandbox)["revision"] == *commit).then_some(()));
    sandbox.ok(&["status"]).says("stale for").says(&format!("{} stays in force", &commit[..8]));

    // The host comes back, and serves an empty tree.
    remote.set_down(false);
    sandbox.git(&["rm", "-r", "."]);
    sandbox.commit("Nothing");

    watcher.signal(Signal::HUP);
    watcher.until_it_says("c is left alone: this would remove every job");
    until("status says so", || staleness(&sandbox).is_null().then_some(()));
    assert_eq!(["a", "b", "c"].map(|job| sandbox.running(job).len()), [1; 3]);
}

#[test]
fn a_revision_that_a_pipeline_has_overtaken_still_heals_the_rest_and_says_what_it_leaves() {
    let sandbox = Sandbox::new();
    let slow = service("slow", "1").update("min_healthy_time = \"3s\"");
    [slow, service("web", "1"), service("quick", "1")].into_iter().for_each(|it| sandbox.put(it));
    sandbox.commit("Start");
    sandbox.git(&["branch", "release"]);
    drop(sandbox.watch_in_sync(&["--ref", "release"]));
    sandbox.git(&["branch", "-D", "release"]);
    sandbox.put(service("web", "2"));
    sandbox.commit("Change one");
    sandbox.ok(&["apply", "--ref", "HEAD"]);

    let watcher = sandbox.watch(&["--ref", "release"]);
    watcher.until_it_says("web is left alone: another run may have applied a later revision");
    // The second drift interrupts the pass that waits for the first.
    sandbox.api("DELETE", "/v1/job/slow", &Value::Null);
    watcher.until_it_says("slow: updating");
    assert_heals(&sandbox, "quick");
    watcher.until_it_says("slow: healthy at version 2");
    sandbox.until_it_runs("web", "2");
}

#[test]
fn a_deleted_branch_removes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.commit("Start");
    sandbox.git(&["branch", "release"]);
    let watcher = sandbox.watch_in_sync(&["--ref", "release"]);
    sandbox.git(&["branch", "-D", "release"]);
    watcher.until_it_says("the last good revision stays in force");
    assert_heals(&sandbox, "web");
}

#[test]
fn a_broken_file_outlasts_a_restart_too_and_its_mending_is_applied() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    drop(sandbox.watch_in_sync(&[]));
    sandbox.write("trueup.hcl", "name = ");
    let watcher = sandbox.watch(&[]);
    watcher.until_it_says("trueup.hcl:1");
    assert_heals(&sandbox, "web");
    sandbox.put(service("web", "2"));
    sandbox.remove("trueup.hcl");
    watcher.until_it_says("can be used again");
    sandbox.until_it_runs("web", "2");
}

#[test]
fn each_stored_last_good_revision_opens_and_a_newer_one_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    drop(sandbox.watch_in_sync(&[]));
    let file = until("it is stored", || {
        let mut files =
            fs::read_dir(sandbox.data_dir.join("last-good")).ok()?.flatten().map(|it| it.path());
        files.find(|path| path.extension().is_some())
    });
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let stored =
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/stored/last-good-1.json"));
    fs::write(&file, stored.replace("DATA_DIR", sandbox.data_dir.to_str().unwrap())).unwrap();
    sandbox.write("trueup.hcl", "name = ");
    let watcher = sandbox.watch(&[]);
    sandbox.until_it_runs("web", "1");
    drop(watcher);

    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/stored/last-good-changes-1");
    for extension in ["json", "changes.json"] {
        let stored = fs::read_to_string(format!("{samples}/source.{extension}")).unwrap();
        let stored = stored.replace("DATA_DIR", sandbox.data_dir.to_str().unwrap());
        let stored = stored.replace("REPO", sandbox.repo.to_str().unwrap());
        fs::write(file.with_extension(extension), stored).unwrap();
    }
    let watcher = sandbox.watch(&[]);
    sandbox.until_it_runs("web", "2");
    watcher.until_it_says("idle-1: ");
    drop(watcher);

    fs::write(&file, r#"{"format": 2}"#).unwrap();
    sandbox.watch(&[]).finish().exits(3).says("newer trueup");
    assert_eq!(fs::read_to_string(file).unwrap(), r#"{"format": 2}"#);
}

#[test]
fn a_commit_that_changes_few_of_many_jobs_is_stored_apart_and_outlasts_a_restart() {
    let sandbox = Sandbox::new();
    let idle = |nth: u32| service(&format!("idle-{nth}"), "1").group("count = 0");
    (0..30).for_each(|nth| sandbox.put(idle(nth)));
    sandbox.put(service("web", "0"));
    sandbox.commit("Start");
    sandbox.git(&["branch", "release"]);
    let watcher = sandbox.watch_in_sync(&["--ref", "release"]);
    let release = |subject: &str| {
        let commit = sandbox.commit(subject);
        sandbox.git(&["branch", "--force", "release"]);
        commit
    };
    // Whether the file with this commit has an unchanged job, and the number of files.
    let stored = |commit: &str| {
        let files = fs::read_dir(sandbox.data_dir.join("last-good")).ok()?.flatten();
        let files = files.filter(|it| it.path().extension().is_some_and(|it| it == "json"));
        let texts = Vec::from_iter(files.flat_map(|it| fs::read_to_string(it.path())));
        Some((texts.iter().find(|it| it.contains(commit))?.contains("idle-7"), texts.len()))
    };
    sandbox.put(service("web", "1"));
    let commit = release("Change one");
    assert_eq!(until("it is stored", || stored(&commit)), (false, 2));
    watcher.until_it_says(&format!("in sync at {}", &commit[..8]));
    drop(watcher);

    sandbox.git(&["branch", "-D", "release"]);
    let watcher = sandbox.watch_in_sync(&["--ref", "release"]);
    assert_heals(&sandbox, "web");
    sandbox.tamper("idle-7", |job| job["Priority"] = 60.into());
    until("it is healed", || (sandbox.version("idle-7") == 2).then_some(()));

    sandbox.remove("idle-3.nomad.hcl");
    let commit = release("Remove one");
    until("one file has it all", || (stored(&commit)? == (true, 1)).then_some(()));
    watcher.until_it_says("idle-3: stopped");
}
