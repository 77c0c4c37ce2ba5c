//! Sources that have the same `name`, and one source that moves.

use trueup::testing::Sandbox;
use trueup::testing::jobs::service;

/// A repository at this remote, with a source named `deploy` that has `clock` and one job of its own.
fn repository(own: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"deploy\"");
    ["clock", own].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit(own);
    sandbox.git(&["remote", "add", "origin", &format!("https://git.example/{own}.git")]);
    sandbox
}

#[test]
fn an_unrelated_repository_owns_nothing_of_ours_even_in_a_shallow_clone() {
    let (shop, blog) = (repository("shop"), repository("blog"));
    shop.ok(&["apply"]);
    blog.commit("second");
    let (whole, shallow) = (blog.repo.to_str().unwrap(), blog.path("shallow"));
    let shallow = shallow.to_str().unwrap();
    blog.git(&["clone", "--depth", "1", &format!("file://{whole}"), shallow]);
    for source in [whole, shallow] {
        for command in [
            &["apply", "--allow-older", "--force-prune"][..],
            &["reconcile"],
            &["destroy", "--yes"],
        ] {
            shop.run(&[command, &[source]].concat())
                .exits(8)
                .says("in use by another source, git.example/shop");
        }
    }
    assert_eq!(["shop", "clock"].map(|job| shop.running(job).len()), [1, 1]);
    shop.ok(&["apply", whole, "--adopt-from", "deploy"]);
    assert_eq!(["shop", "blog"].map(|job| shop.running(job).len()), [0, 1]);
    shop.run(&["apply"]).exits(8);
}

#[test]
fn a_moved_remote_a_rewritten_branch_and_a_moved_folder_are_the_same_source() {
    let shop = repository("shop");
    shop.ok(&["apply"]);
    shop.git(&["remote", "set-url", "origin", "https://other.example/store.git"]);
    shop.put(service("shop", "2"));
    shop.commit("moved");
    shop.ok(&["apply"]);
    shop.git(&["checkout", "--orphan", "afresh"]);
    shop.remove("clock.nomad.hcl");
    shop.commit("rewritten");
    shop.ok(&["apply", "--allow-older"]);
    assert_eq!(shop.running("clock").len(), 0);
    shop.write("a/trueup.hcl", "name = \"deploy\"");
    shop.git(&["mv", "shop.nomad.hcl", "a"]);
    shop.remove("trueup.hcl");
    shop.ok(&["apply", "a"]);

    shop.write("b/trueup.hcl", "name = \"deploy\"");
    shop.write("b/blog.nomad.hcl", &service("blog", "1").text());
    shop.run(&["apply", "b", "--force-prune"]).exits(8).says("other.example/store//a");
    assert_eq!(shop.running("shop").len(), 1);
}

#[test]
fn a_shallow_clone_from_another_remote_may_change_a_job_only_if_it_follows_an_applied_commit() {
    let (shop, other) = (repository("web"), repository("blog"));
    shop.ok(&["apply"]);
    other.remove("blog.nomad.hcl");
    for (source, code) in [(&other, 8), (&shop, 0)] {
        source.put(service("web", "2"));
        source.commit("change");
        let clone = source.path("shallow");
        source.git(&[
            "clone",
            "--depth",
            "1",
            &format!("file://{}", source.repo.display()),
            clone.to_str().unwrap(),
        ]);
        shop.run(&["apply", clone.to_str().unwrap()]).exits(code);
    }
    assert_eq!(shop.version("web"), 1);
}
