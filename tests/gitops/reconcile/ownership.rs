//! Only what a source owns is changed, and only what it has really dropped is removed.

use serde_json::{Value, json};
use trueup::testing::jobs::{batch, service};
use trueup::testing::{Sandbox, until};

use super::applied;

fn running(sandbox: &Sandbox, names: &[&str]) -> Vec<usize> {
    names.iter().map(|name| sandbox.running(name).len()).collect()
}

#[test]
fn deleting_a_file_stops_that_job_and_no_other_and_does_not_purge_it() {
    let sandbox = applied(&["web", "api"]);
    let web = sandbox.processes("web");
    sandbox.remove("api.nomad.hcl");
    sandbox.ok(&["plan"]).says("remove api").never_says("remove web");
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.get("/v1/job/api")["Stop"], true);
    assert_eq!((sandbox.running("api").len(), sandbox.processes("web")), (0, web));

    sandbox.put(service("api", "1"));
    sandbox.ok(&["apply"]);
    assert_eq!(sandbox.running("api").len(), 1);
}

#[test]
fn removing_the_last_job_or_too_many_needs_force_prune() {
    let sandbox = applied(&["a", "b", "c"]);
    sandbox.write("trueup.hcl", "name = \"shop\"\nmax_prune = 1");
    ["a", "b"].iter().for_each(|name| sandbox.remove(&format!("{name}.nomad.hcl")));
    sandbox.run(&["apply"]).exits(8).says("2 jobs, and the limit is 1").says("--force-prune");
    assert_eq!(running(&sandbox, &["a", "b", "c"]), [1, 1, 1]);
    sandbox.ok(&["apply", "--force-prune"]);

    sandbox.remove("c.nomad.hcl");
    sandbox.run(&["plan", "--detailed-exitcode"]).exits(8);
    sandbox.run(&["reconcile"]).exits(8).says("every job");
    assert_eq!(running(&sandbox, &["a", "b", "c"]), [0, 0, 1]);
    sandbox.ok(&["apply", "--force-prune"]);
    assert_eq!(running(&sandbox, &["c"]), [0]);
}

#[test]
fn a_revision_with_any_error_changes_nothing() {
    let sandbox = applied(&["web", "api", "old"]);
    sandbox.write("api.nomad.hcl", "job \"api\" {\n  group \"g\" {\n");
    sandbox.put(service("web", "2"));
    sandbox.remove("old.nomad.hcl");
    sandbox.run(&["apply"]).exits(3).says("api.nomad.hcl:");
    assert_eq!(
        (running(&sandbox, &["web", "api", "old"]), sandbox.version("web")),
        (vec![1; 3], 0)
    );
}

#[test]
fn folders_and_environments_of_one_repository_are_owners_of_their_own() {
    let sandbox = Sandbox::new();
    sandbox.write("one/a.nomad.hcl", &service("a", "1").text());
    sandbox.write("two/b.nomad.hcl", &service("b", "1").text());
    sandbox.commit("Start");
    sandbox.git(&["remote", "add", "origin", "git@git.example:ops/jobs.git"]);
    ["one", "two", "one"].iter().for_each(|folder| drop(sandbox.ok(&["apply", folder])));
    assert_eq!(running(&sandbox, &["a", "b"]), [1, 1]);

    sandbox.git(&["remote", "set-url", "origin", "https://git.example/ops/jobs"]);
    sandbox.ok(&["plan", "two", "--detailed-exitcode"]);
    sandbox.write("two/trueup.hcl", "environment \"prod\" {}");
    sandbox.run(&["apply", "two", "--env", "prod"]).exits(8).says("belongs to");
    sandbox.run(&["apply", "two", "--env", "test"]).exits(3);
    sandbox.remove("two/trueup.hcl");
    sandbox.write("two/a.nomad.hcl", &service("a", "2").text());
    sandbox.run(&["apply", "two"]).exits(8).says("--adopt-from");
    assert_eq!(sandbox.version("a"), 0);
}

#[test]
fn a_job_without_an_owner_is_adopted_only_on_request_and_without_a_restart() {
    let sandbox = Sandbox::new();
    sandbox.start_agent();
    sandbox.put(service("web", "1"));
    sandbox.api("PUT", "/v1/jobs", &sandbox.ok(&["render", "web.nomad.hcl"]).json());
    sandbox.until_it_runs("web", "1");
    let before = sandbox.processes("web");

    sandbox.run(&["apply"]).exits(8).says("--adopt");
    sandbox.ok(&["destroy", "--yes"]);
    sandbox.ok(&["apply", "--adopt"]);
    sandbox.ok(&["plan", "--detailed-exitcode"]);
    assert_eq!((sandbox.processes("web"), sandbox.version("web")), (before, 0));
}

#[test]
fn a_renamed_source_moves_over_by_naming_the_old_owner() {
    let sandbox = applied(&["web"]);
    let before = sandbox.processes("web");
    sandbox.write("trueup.hcl", "name = \"store\"");
    sandbox.run(&["apply", "--adopt"]).exits(8).says("--adopt-from shop");
    sandbox.run(&["apply", "--adopt-from", "other"]).exits(8);
    sandbox.ok(&["apply", "--adopt-from", "shop"]);
    assert_eq!(
        (sandbox.processes("web"), &sandbox.status_of("web")["owner"]),
        (before, &json!("store"))
    );
}

#[test]
fn prune_false_outlives_its_file_and_excluding_a_file_releases_its_job() {
    let sandbox = applied(&["web", "db", "legacy"]);
    sandbox.write("trueup.hcl", "name = \"shop\"\njob \"db\" { prune = false }");
    sandbox.ok(&["apply"]);
    sandbox.remove("db.nomad.hcl");
    sandbox.write("trueup.hcl", "name = \"shop\"\nexclude = [\"legacy.*\"]");
    sandbox.ok(&["apply"]).says("prune = false");
    sandbox.remove("legacy.nomad.hcl");
    sandbox.ok(&["apply", "--force-prune"]);
    assert_eq!(running(&sandbox, &["db", "legacy"]), [1, 1]);
    assert_eq!(sandbox.status_of("legacy")["sync"], "unmanaged");
}

#[test]
fn a_single_file_never_prunes_its_neighbours() {
    let sandbox = applied(&["web", "api"]);
    sandbox.remove("api.nomad.hcl");
    sandbox.put(service("web", "2"));
    sandbox.ok(&["apply", "web.nomad.hcl"]);
    assert_eq!((running(&sandbox, &["api"]), sandbox.version("web")), (vec![1], 1));
}

#[test]
fn children_are_neither_drift_nor_pruned() {
    let sandbox = applied(&["web"]);
    sandbox.put(batch("cron", "exec sleep 600").job("periodic { crons = [\"0 0 1 1 *\"] }"));
    sandbox.put(batch("work", "exec sleep 600").job("parameterized {}"));
    sandbox.ok(&["apply"]);
    sandbox.api("PUT", "/v1/job/cron/periodic/force", &json!({}));
    sandbox.api("PUT", "/v1/job/work/dispatch", &json!({}));
    let count = || {
        let all = sandbox.get("/v1/allocations");
        all.as_array()
            .unwrap()
            .iter()
            .filter(|it| it["ClientStatus"] == "running" && it["DesiredStatus"] == "run")
            .count()
    };
    until("the children run", || (count() == 3).then_some(()));
    sandbox.ok(&["plan", "--detailed-exitcode"]);
    ["cron", "work"].iter().for_each(|name| sandbox.remove(&format!("{name}.nomad.hcl")));
    sandbox.ok(&["apply"]);
    assert_eq!(count(), 3);
}

#[test]
fn one_name_in_two_namespaces_is_two_jobs() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.write("other.nomad.hcl", &service("web", "1").job("namespace = \"other\"").text());
    sandbox.ok(&["apply"]);
    sandbox.remove("other.nomad.hcl");
    sandbox.ok(&["apply"]);
    let states = |allocations: Value| allocations[0]["ClientStatus"].clone();
    assert_eq!(states(sandbox.get("/v1/job/web/allocations?namespace=other")), "complete");
    assert_eq!(states(sandbox.get("/v1/job/web/allocations")), "running");
}

#[test]
fn an_old_pipeline_that_is_run_again_is_refused_even_from_a_shallow_clone() {
    let mut sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    sandbox.put(service("web", "1"));
    sandbox.put(service("old", "1"));
    sandbox.env.push(("GIT_COMMITTER_DATE".into(), "2020-01-01T00:00:00Z".into()));
    let first = sandbox.commit("Start");
    sandbox.env.clear();
    let (origin, clone) = (format!("file://{}", sandbox.repo.display()), sandbox.path("clone"));
    sandbox.git(&["clone", "--depth", "1", &origin, clone.to_str().unwrap()]);
    sandbox.ok(&["apply"]);

    // Once the cluster has forgotten the job, nothing but its record knows of this commit.
    sandbox.remove("old.nomad.hcl");
    sandbox.commit("Remove old");
    for command in ["apply", "gc", "apply"] {
        sandbox.ok(&[command]);
    }
    sandbox.run(&["apply", "--ref", &first]).exits(8).says("--allow-older");
    sandbox.run(&["apply", clone.to_str().unwrap()]).exits(8).says("a later commit");
    sandbox.ok(&["apply", "--ref", &first, "--allow-older"]);
    assert_eq!(running(&sandbox, &["old"]), [1]);
}

#[test]
fn a_record_of_the_first_release_gives_an_empty_plan_and_a_newer_one_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "name = \"shop\"");
    sandbox.write(
        "web.nomad.hcl",
        include_str!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/testdata/stored/record-1/web.nomad.hcl"
        )),
    );
    sandbox.start_agent();
    sandbox.api("PUT", "/v1/jobs", &sandbox.ok(&["render", "web.nomad.hcl"]).json());
    let mut record: Value = serde_json::from_str(include_str!(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/testdata/stored/record-1/record.json"
    )))
    .unwrap();
    record["job_index"] = sandbox.get("/v1/job/web")["JobModifyIndex"].clone();
    let store = |format: &str| {
        let items = json!({"Items": {"format": format, "record": record.to_string()}});
        sandbox.api("PUT", "/v1/var/trueup/jobs/web", &items)["ModifyIndex"].clone()
    };
    let stored = || sandbox.get("/v1/var/trueup/jobs/web")["ModifyIndex"].clone();

    let index = store("1");
    sandbox.ok(&["apply"]);
    assert_eq!(stored(), index, "the same file has another hash now");
    let index = store("2");
    assert_ne!(sandbox.run(&["apply"]).says("newer trueup").code, 0);
    assert_eq!(stored(), index);
}
