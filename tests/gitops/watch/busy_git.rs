//! What `reconcile --watch` does while git is stuck or in the middle of an operation.

use std::fs;

use rustix::process::Signal;
use trueup::testing::{Background, Sandbox, until};

use crate::support::git_server::{Behaviour, GitServer};
use crate::support::repository::GitSandbox;

#[test]
fn polling_outlives_a_fetch_that_never_ends() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    let flags = ["--watch", "--interval", "1s", "--fetch-timeout", "3s"];
    let watcher = sandbox.spawn(&[&["reconcile", "--local", &url], &flags[..]].concat());
    until("a runs", || sandbox.is_running("a").then_some(()));
    host.state().behaviour = Behaviour::Trickling;
    watcher.until_it_says("did not finish within 3s");
    until("the connection is closed", || (host.state().hang_ups > 0).then_some(()));
    assert!(sandbox.is_running("a"));
    sandbox.add_jobs(&["b"]);
    host.state().behaviour = Behaviour::Normal;
    until("b runs", || sandbox.is_running("b").then_some(()));
}

#[test]
fn a_folder_is_not_read_in_the_middle_of_a_rebase() {
    let sandbox = Sandbox::with_jobs(&["a"]);
    sandbox.add_jobs(&["b"]);
    let watcher = sandbox.spawn(&["reconcile", "--local", "--watch", "--interval", "1h"]);
    until("b runs", || sandbox.is_running("b").then_some(()));

    sandbox.git(&["-c", "sequence.editor=sed -i 1ibreak", "rebase", "-i", "HEAD~"]);
    assert!(!sandbox.repo.join("b.nomad.hcl").exists());
    watcher.until_it_says("in the middle of a rebase");
    sandbox.git(&["rebase", "--continue"]);
    sandbox.add_jobs(&["c"]);
    until("c runs", || sandbox.is_running("c").then_some(()));
    assert_eq!(sandbox.get("/v1/job/b")["Version"], 0);
}

#[test]
fn a_folder_is_not_read_in_the_middle_of_a_checkout() {
    let sandbox = Sandbox::with_jobs(&["a", "b"]);
    sandbox.git(&["switch", "-c", "moved"]);
    sandbox.git(&["mv", "b.nomad.hcl", "z.nomad.hcl"]);
    sandbox.write(".gitattributes", "z.nomad.hcl filter=slow");
    sandbox.add_jobs(&["c"]);
    sandbox.git(&["switch", "main"]);
    let watcher = sandbox.spawn(&["reconcile", "--local", "--watch", "--interval", "1h"]);
    until("b runs", || sandbox.is_running("b").then_some(()));

    // The filter holds git up after it has removed b's old file, and before it writes the new one.
    let slow = "filter.slow.smudge=while [ -e ../wait ]; do sleep 0.05; done; cat";
    fs::write(sandbox.path("wait"), "").unwrap();
    let checkout = Background::start(sandbox.program("git").args(["-c", slow, "switch", "moved"]));
    watcher.until_it_says("in the middle of a checkout");
    assert!(!sandbox.repo.join("b.nomad.hcl").exists() && !sandbox.is_running("c"));
    fs::remove_file(sandbox.path("wait")).unwrap();
    checkout.finish().exits(0);
    until("c runs", || sandbox.is_running("c").then_some(()));
    assert_eq!(sandbox.get("/v1/job/b")["Version"], 0);
    watcher.signal(Signal::TERM);
    watcher.finish().exits(0);
}
