//! `trueup init` writes a source that works, and overwrites nothing.

use std::fs;

use trueup::testing::Sandbox;

#[test]
fn what_it_writes_is_applied_as_it_says() {
    let sandbox = Sandbox::new();
    let init = sandbox.ok(&["init", "--ci", "github", "my ${shop}@"]);
    init.says("trueup apply --local 'my ${shop}@'").says(".github/workflows/trueup.yml");
    sandbox
        .ok(&["apply", "--local", "my ${shop}@"])
        .says("source: my---shop--")
        .says("Done: 2 jobs.");
    assert_eq!(sandbox.running("clock").len(), 2);
}

#[test]
fn it_overwrites_nothing_and_adds_no_job_to_somebodys_own() {
    let sandbox = Sandbox::new();
    let names =
        || Vec::from_iter(fs::read_dir(&sandbox.repo).unwrap().map(|it| it.unwrap().file_name()));
    sandbox.write("web.nomad.hcl", "job \"web\" {");
    sandbox.run(&["init"]).exits(3).says("has jobs or settings already");
    sandbox.ok(&["init", "--ci", "gitlab"]).says(".gitlab-ci.yml");
    assert_eq!(names().len(), 2);
    sandbox.write(".github/workflows/trueup.yml", "mine");
    sandbox.ok(&["init", "--ci", "github"]).says("kept").says("trueup-images.yml");
    assert_eq!(fs::read(sandbox.repo.join(".github/workflows/trueup.yml")).unwrap(), b"mine");
    fs::remove_dir_all(sandbox.repo.join(".github")).unwrap();

    sandbox.remove("web.nomad.hcl");
    sandbox.write(".gitlab-ci.yml", "mine");
    sandbox.run(&["init", "--ci", "gitlab"]).exits(3).says("exists, so nothing was written");
    assert_eq!(names(), [".gitlab-ci.yml"]);
    assert_eq!(fs::read_to_string(sandbox.repo.join(".gitlab-ci.yml")).unwrap(), "mine");
    sandbox.run(&["init", ".gitlab-ci.yml"]).exits(3).says("cannot write");
}
