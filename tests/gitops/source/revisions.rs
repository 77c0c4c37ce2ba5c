//! Which commit and which files a source stands for.

use trueup::testing::Sandbox;

use crate::support::git_server::GitServer;
use crate::support::repository::{GitSandbox, job};

#[test]
fn a_ref_is_a_branch_a_tag_a_commit_or_a_range_in_every_kind_of_location() {
    let sandbox = Sandbox::new();
    let first = sandbox.add_jobs(&["a"]);
    sandbox.git(&["tag", "v1.2.0"]);
    sandbox.add_jobs(&["b"]);
    sandbox.git(&["tag", "-a", "v1.10.0", "-m", "A release"]);
    sandbox.git(&["branch", "release/next"]);
    sandbox.add_jobs(&["c"]);
    sandbox.git(&["tag", "v1.11.0-rc.1"]);
    sandbox.git(&["tag", "v2.0.0"]);
    sandbox.git(&["clone", "-q", "--bare", ".", "../bare repo.git"]);
    let (host, file_url) = (GitServer::new(), format!("file://{}", sandbox.repo.display()));
    for location in [&host.serve("jobs", &sandbox.repo), &file_url, "../bare repo.git", "."] {
        let at = |reference: &str| sandbox.run(&["validate", location, "--ref", reference]);
        sandbox.ok(&["validate", location]).says("3 jobs are valid");
        at("HEAD").says("3 jobs are valid");
        at("release/next").says("2 jobs are valid");
        at("v1.2.0").says("1 job is valid");
        at(&first[..10]).says("1 job is valid");
        at("^1.2").says("2 jobs are valid").says("v1.10.0");
        at("^3").exits(3).says("no tag");
        at("nowhere").exits(3).says("no branch, tag or commit `nowhere`");
    }
}

#[test]
fn a_ref_that_the_remote_has_dropped_does_not_linger_in_the_cache() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    for name in ["refs/heads/topic", "refs/tags/v1.0.0", "refs/pull/7/head"] {
        sandbox.git(&["update-ref", name, "HEAD"]);
        sandbox.ok(&["validate", &url, "--ref", name]);
        sandbox.git(&["update-ref", "-d", name]);
        sandbox.run(&["validate", &url, "--ref", name]).exits(3);
    }
}

#[test]
fn a_job_reads_its_files_from_its_own_commit() {
    let sandbox = Sandbox::new();
    let job = job("web").replace(r#"["600"]"#, r#"[file("seconds")]"#);
    sandbox.write("jobs/web.nomad.hcl", &job);
    sandbox.write("jobs/seconds", "committed-text");
    sandbox.commit("Add a job");
    sandbox.write("jobs/seconds", "uncommitted-text");
    sandbox.plan_json(&["--ref", "main", "--path", "jobs"]).exits(0).says("\"committed-text");
    sandbox.plan_json(&["jobs"]).exits(0).says("uncommitted-text").says("with uncommitted changes");
    sandbox.plan_json(&["--ref", "main", "--path", "../.."]).exits(3).says("not a folder inside");
}

#[test]
fn a_clone_and_its_url_are_one_owner() {
    let (sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    sandbox.git(&["remote", "add", "origin", &url]);
    for location in [&url, "."] {
        sandbox.plan_json(&[location]).exits(0).says("source: 127.0.0.1/jobs at");
    }
}

#[test]
fn a_remote_without_commits_is_not_an_empty_source() {
    let (sandbox, host) = (Sandbox::new(), GitServer::new());
    sandbox.git(&["init", "-b", "main"]);
    sandbox.plan_json(&[&host.serve("jobs", &sandbox.repo)]).exits(3).says("no default branch");
}

#[test]
fn commands_can_share_the_cache_or_do_without_one() {
    let (mut sandbox, host) = (Sandbox::with_jobs(&["a"]), GitServer::new());
    let url = host.serve("jobs", &sandbox.repo);
    for command in [(); 4].map(|()| sandbox.spawn(&["validate", &url])) {
        command.finish().exits(0).says("1 job is valid");
    }
    sandbox.set_env("XDG_CACHE_HOME", sandbox.repo.join("a.nomad.hcl"));
    sandbox.ok(&["validate", &url]).says("1 job is valid");
}
