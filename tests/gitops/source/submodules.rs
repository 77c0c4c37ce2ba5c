//! Submodules, in commits and in working trees.

use std::fs;

use trueup::testing::Sandbox;

use crate::support::git_server::GitServer;
use crate::support::repository::{GitSandbox, job};

#[test]
fn jobs_and_files_come_from_the_pinned_commits_of_nested_submodules() {
    let (sandbox, library, inner) = (Sandbox::new(), Sandbox::with_jobs(&["b"]), Sandbox::new());
    let host = GitServer::new();
    let url = host.serve("jobs", &sandbox.repo);
    host.serve("library", &library.repo);
    host.serve("inner", &inner.repo);
    inner.write("seconds", "pinned-text");
    library.pin("inner", "../inner.git", &inner.add_jobs(&["c"]));
    inner.write("seconds", "later-text");
    inner.add_jobs(&["later"]);
    let reads_a_file = job("a").replace(r#""600""#, r#"file("vendor/library/inner/seconds")"#);
    sandbox.write("a.nomad.hcl", &reads_a_file);
    sandbox.commit("Add a job");
    sandbox.pin("vendor/library", "../library.git", &library.git(&["rev-parse", "HEAD"]));

    assert_eq!(sandbox.changes(&[&url]), ["create a", "create b", "create c"]);
    let before = host.state().requests;
    sandbox.plan_json(&[&url]).says("pinned-text");
    assert_eq!(host.state().requests - before, 1, "a pinned commit is fetched once");
    assert_eq!(sandbox.changes(&[&url, "--path", "vendor/library/inner"]), ["create c"]);
}

#[test]
fn an_unreadable_submodule_removes_nothing_and_a_removed_one_takes_its_jobs() {
    let (sandbox, library, host) = (Sandbox::with_jobs(&["a"]), Sandbox::new(), GitServer::new());
    let (url, commit) = (host.serve("jobs", &sandbox.repo), library.add_jobs(&["b"]));
    sandbox.git(&["remote", "add", "origin", &url]);
    sandbox.pin("library", &host.serve("library", &library.repo), &commit);
    sandbox.ok(&["apply", "--local", &url]);

    sandbox.plan_json(&["."]).says("library is not checked out");
    assert_eq!(sandbox.changes(&["."]), [""; 0]);
    sandbox.plan_json(&["library"]).exits(3).says("not checked out");
    sandbox.pin("library", "../gone.git", &commit);
    sandbox.run(&["apply", "--local", &url]).exits(7).says("submodule `library`").says("404");
    sandbox.pin("library", "../library.git", &"1".repeat(40));
    sandbox.run(&["apply", "--local", &url]).exits(7).says("has no commit 1111");
    assert!(sandbox.is_running("b"));

    sandbox.git(&["rm", "-q", "library"]);
    sandbox.commit("Drop the library");
    assert_eq!(sandbox.changes(&[&url]), ["remove b"]);
}

#[test]
fn a_submodule_that_no_job_needs_is_not_fetched() {
    let (sandbox, host) = (Sandbox::new(), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    sandbox.write("jobs/a.nomad.hcl", &job("a"));
    sandbox.commit("Add a job");
    sandbox.pin("theme", "../gone.git", &"1".repeat(40));
    sandbox.ok(&["validate", &url, "--path", "jobs"]).says("1 job is valid");
    sandbox.run(&["validate", &url]).exits(7).says("`exclude`");
    sandbox.write("trueup.hcl", "exclude = [\"theme/**\"]");
    sandbox.commit("Leave the theme out");
    sandbox.ok(&["validate", &url]).says("1 job is valid");
    sandbox.ok(&["validate"]).never_says("warning");
}

#[test]
fn a_remote_commit_cannot_name_a_repository_on_this_machine() {
    let (sandbox, private, host) = (Sandbox::with_jobs(&["a"]), Sandbox::new(), GitServer::new());
    let (url, commit) = (host.serve("jobs", &sandbox.repo), private.add_jobs(&["b"]));
    for scheme in ["", "file://"] {
        sandbox.pin("library", &format!("{scheme}{}", private.repo.display()), &commit);
        sandbox.run(&["validate", &url]).exits(7).says("is on this machine");
        sandbox.ok(&["validate", &url, "--allow-outside"]).says("2 jobs are valid");
    }
    sandbox.ok(&["validate", "--ref", "main"]).says("2 jobs are valid");
}

#[test]
fn a_clone_uses_the_submodules_that_it_has() {
    let (sandbox, library) = (Sandbox::with_jobs(&["a"]), Sandbox::with_jobs(&["b"]));
    let path = library.repo.to_str().unwrap();
    sandbox.git(&["-c", "protocol.file.allow=always", "submodule", "add", "-q", path, "library"]);
    sandbox.commit("Add the library");
    fs::rename(library.repo.join(".git"), library.path("moved")).unwrap();
    assert_eq!(sandbox.changes(&["."]), ["create a", "create b"]);
    assert_eq!(sandbox.changes(&["--ref", "main"]), ["create a", "create b"]);
}

#[test]
fn what_a_sparse_checkout_leaves_out_is_not_removed() {
    let sandbox = Sandbox::with_jobs(&["a"]);
    sandbox.write("more/b.nomad.hcl", &job("b"));
    sandbox.commit("Add a job");
    sandbox.ok(&["apply", "--local"]);
    sandbox.git(&["sparse-checkout", "set", "--no-cone", "/a.nomad.hcl"]);
    sandbox.plan_json(&["."]).says("more/b.nomad.hcl is not checked out");
    assert_eq!(sandbox.changes(&["."]), [""; 0]);
}
