//! What wakes a watcher, and how it ends.

use rustix::process::Signal;
use serde_json::Value;
use trueup::testing::jobs::{service, slow};
use trueup::testing::{Sandbox, until};

use crate::support::api_proxy::ApiProxy;
use crate::support::git_daemon::GitDaemon;
use crate::support::watching::WatchSandbox;

#[test]
fn a_commit_rolls_one_job_and_leaves_the_others_process_alone() {
    let sandbox = Sandbox::new();
    ["web", "api"].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit("Start");
    let watcher = sandbox.watch_in_sync(&["--ref", "main"]);
    let api = sandbox.processes("api");
    sandbox.put(service("web", "2"));
    let commit = sandbox.commit("Change web");
    watcher.until_it_says(&format!("web: updating, as the source says at {}", &commit[..8]));
    sandbox.until_it_runs("web", "2");
    assert_eq!(sandbox.processes("api"), api);
}

#[test]
fn a_remote_is_polled_and_followed_backwards_too() {
    let sandbox = Sandbox::new();
    for version in ["1", "2"] {
        sandbox.put(service("web", version));
        sandbox.commit(version);
    }
    let _watcher = sandbox.spawn(&[
        "reconcile",
        "--watch",
        "--interval",
        "200ms",
        &GitDaemon::of(&sandbox).url,
    ]);
    sandbox.until_it_runs("web", "2");
    sandbox.git(&["reset", "--hard", "HEAD~"]);
    sandbox.until_it_runs("web", "1");
}

#[test]
fn sighup_has_the_source_read_now() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.commit("Start");
    let watcher = sandbox.watch_in_sync(&[&GitDaemon::of(&sandbox).url]);
    sandbox.put(service("web", "2"));
    sandbox.commit("Change web");
    watcher.signal(Signal::HUP);
    sandbox.until_it_runs("web", "2");
}

#[test]
fn what_a_pipeline_has_applied_is_not_undone_from_a_reading_that_predates_it() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    sandbox.put(service("web", "1"));
    sandbox.commit("Start");
    let watcher = sandbox.watch_in_sync(&[&GitDaemon::of(&sandbox).url]);
    sandbox.put(service("web", "2"));
    sandbox.put(service("api", "1"));
    let commit = sandbox.commit("Change web, and add api");
    sandbox.ok(&["apply"]);
    watcher.until_it_says(&format!("in sync at {}", &commit[..8]));
    assert_eq!([sandbox.version("web"), sandbox.version("api")], [1, 0]);
}

#[test]
fn a_folder_is_not_read_in_the_middle_of_a_checkout_and_the_whole_change_is_one_pass() {
    let sandbox = Sandbox::new();
    ["web", "api"].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit("Start");
    let watcher = sandbox.spawn(&["reconcile", "--watch", "--interval", "200ms"]);
    watcher.until_it_says("in sync");
    sandbox.write(".git/index.lock", "");
    sandbox.remove("api.nomad.hcl");
    watcher.until_it_says("git is in the middle of");
    for version in ["2", "3", "4"] {
        sandbox.put(service("web", version));
    }
    sandbox.put(service("api", "1"));
    sandbox.remove(".git/index.lock");
    sandbox.until_it_runs("web", "4");
    assert_eq!([sandbox.version("web"), sandbox.version("api")], [1, 0]);
}

#[test]
fn watching_a_clone_says_that_it_is_never_fetched() {
    let sandbox = Sandbox::new();
    sandbox.commit("Start");
    sandbox.git(&["remote", "add", "origin", "https://token@git.example/ops/jobs.git"]);
    let output = sandbox.watch_in_sync(&[]).output();
    assert!(output.contains("watch https://git.example/ops/jobs.git"), "{output}");
}

#[test]
fn sigterm_ends_a_pass_cleanly_and_the_next_watcher_takes_up_the_wait() {
    let sandbox = Sandbox::new();
    sandbox.put(slow("web"));
    let watcher = sandbox.watch(&["--format", "json"]);
    watcher.until_it_says("rolling to v0");
    watcher.signal(Signal::TERM);
    let stream = watcher.finish().exits(0).stdout;
    let events: Vec<Value> =
        stream.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        events.iter().any(|it| it["action"] == "create" && it["cause"] == "source"),
        "{stream}"
    );
    assert_eq!(events.last().unwrap()["outcome"], "interrupted");

    let next = sandbox.watch(&[]);
    next.until_it_says("taking up the wait");
    assert!(!next.output().contains("taking over"), "the lock was not released");
    assert_eq!(sandbox.version("web"), 0);
}

#[test]
fn an_agent_that_died_is_started_again_and_one_that_was_stopped_is_not() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let watcher = sandbox.watch_in_sync(&[]);
    let before = sandbox.processes("web");
    sandbox.kill_agent();
    watcher.until_it_says("was started again");
    until("the agent answers", || sandbox.agent_pid());
    assert_eq!(sandbox.processes("web"), before);

    sandbox.ok(&["agent", "stop"]);
    watcher.until_it_says("is not started again");
    assert_eq!(sandbox.agent_pid(), None);
    sandbox.start_agent();
    sandbox.put(service("web", "2"));
    sandbox.until_it_runs("web", "2");
}

#[test]
fn no_agent_is_started_on_a_data_folder_that_has_been_removed() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1").group("count = 0"));
    let watcher = sandbox.watch_in_sync(&[]);
    watcher.signal(Signal::STOP);
    sandbox.ok(&["agent", "stop"]);
    std::fs::remove_dir_all(&sandbox.data_dir).unwrap();
    watcher.signal(Signal::CONT);
    watcher.until_it_says("not started again, because its data folder has been removed");
    assert_eq!(sandbox.agent_pid(), None);
    watcher.signal(Signal::HUP);
    watcher.until_it_says("cannot save the last good revision");
    assert!(!sandbox.data_dir.exists());

    // The agent that somebody starts there is looked after like the first.
    sandbox.start_agent();
    until("it is in sync again", || {
        (watcher.output().matches("in sync").count() > 1).then_some(())
    });
    sandbox.kill_agent();
    watcher.until_it_says("was started again");
}

#[test]
fn a_pipeline_and_a_watcher_that_apply_one_change_at_once_both_see_it_through() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    sandbox.put(service("web", "2"));
    let proxy = ApiProxy::allowing(&sandbox, 0);
    let pipeline = sandbox.spawn(&["apply", "--address", &proxy.address]);
    until("it has planned", || proxy.is_holding().then_some(()));
    let _watcher = sandbox.watch_in_sync(&[]);
    proxy.release();
    pipeline.finish().exits(0).says("planned again").says("No changes");
    assert_eq!(sandbox.version("web"), 1);
}
