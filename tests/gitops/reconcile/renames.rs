//! A job that takes another's place: the old one goes last, unless it is in the way.

use trueup::testing::jobs::{batch, crashing, service};
use trueup::testing::{Sandbox, until};

use crate::support::watching::WatchSandbox;

const NOWHERE: &str = "constraint {\nattribute = \"${node.class}\"\nvalue = \"nowhere\"\n}";
const AT_ONCE: [&str; 3] = ["apply", "--placement-timeout", "0s"];

fn settings(sandbox: &Sandbox, text: &str) {
    sandbox.write("trueup.hcl", &format!("name = \"shop\"\n{text}"));
}

fn with_old(sandbox: Sandbox, group: &str) -> Sandbox {
    settings(&sandbox, "");
    sandbox.put(service("old", "1").group(group));
    sandbox.ok(&["apply"]);
    sandbox.remove("old.nomad.hcl");
    settings(&sandbox, "job \"new\" { moved_from = \"old\" }");
    sandbox
}

fn running(sandbox: &Sandbox) -> [usize; 2] {
    ["old", "new"].map(|job| sandbox.running(job).len())
}

#[test]
fn the_only_job_is_renamed_without_force_and_stops_once_the_new_one_is_healthy() {
    let sandbox = with_old(Sandbox::new(), "");
    sandbox.put(service("new", "1").job(NOWHERE));
    sandbox.run(&AT_ONCE).exits(4).says("it comes after new");
    assert_eq!(sandbox.status_of("old")["sync"], "pending");
    sandbox.put(crashing("new"));
    sandbox.run(&AT_ONCE).exits(5);
    sandbox.run(&AT_ONCE).exits(8);
    assert_eq!(running(&sandbox), [1, 0]);

    sandbox.put(service("new", "2"));
    sandbox.ok(&["apply", "new.nomad.hcl"]);
    assert_eq!(running(&sandbox), [0, 1]);
    sandbox.ok(&["plan", "--detailed-exitcode"]);
}

#[test]
fn a_removal_waits_across_commits_for_what_its_pass_created_and_for_nothing_else() {
    let sandbox = Sandbox::new();
    ["old", "other", "spare"].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit("Start");
    sandbox.ok(&["apply"]);
    sandbox.remove("old.nomad.hcl");
    sandbox.put(crashing("new"));
    sandbox.commit("Replace old");
    sandbox.run(&["apply"]).exits(5);

    sandbox.remove("spare.nomad.hcl");
    sandbox.commit("Drop spare");
    sandbox.run(&["apply"]).exits(8);
    assert_eq!((running(&sandbox), sandbox.running("spare").len()), ([1, 0], 0));
}

#[test]
fn the_old_job_goes_first_if_the_new_one_needs_its_room_and_the_plan_says_so() {
    let sandbox = with_old(Sandbox::with_settings("memory_total_mb = 400", ""), "");
    sandbox.put(service("new", "1").job(NOWHERE));
    sandbox.run(&AT_ONCE).exits(4).never_says("stopped first");
    assert_eq!(running(&sandbox), [1, 0]);

    sandbox.put(service("new", "1"));
    sandbox.ok(&["plan"]).says("it is stopped first").never_says("does not fit");
    sandbox.ok(&["apply"]);
    assert_eq!(running(&sandbox), [0, 1]);
}

#[test]
fn two_jobs_never_write_to_one_volume_during_a_rename() {
    let sandbox = Sandbox::new();
    let data = sandbox.path("volume");
    std::fs::create_dir(&data).unwrap();
    sandbox.configure(&format!("host_volume \"data\" {{ path = {data:?} }}"), "");
    let volume = "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}";
    let sandbox = with_old(sandbox, volume);
    sandbox.put(service("new", "1").group(volume).job(NOWHERE));
    sandbox.run(&AT_ONCE).exits(4).says("would fit on no node");
    assert_eq!(running(&sandbox), [1, 0]);

    sandbox.put(service("new", "1").group(volume));
    let log = sandbox.ok(&["apply"]).stderr;
    assert!(log.find("old: stopped").unwrap() < log.find("new: creating").unwrap(), "{log}");
}

#[test]
fn a_protected_job_is_not_stopped_by_a_rename_and_the_remedy_works() {
    let sandbox = Sandbox::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let network = format!("network {{\nport \"db\" {{ static = {port} }}\n}}");
    let sandbox = with_old(sandbox, &network);
    settings(&sandbox, "job \"new\" { moved_from = \"old\" }\njob \"old\" { prune = false }");
    sandbox.put(service("new", "1").group(&network));
    sandbox.run(&["apply"]).exits(8).says("`trueup destroy old.nomad.hcl`");
    assert_eq!(sandbox.running("old").len(), 1);

    sandbox.ok(&["destroy", "--yes", "old.nomad.hcl"]);
    sandbox.ok(&["apply"]);
    assert_eq!(running(&sandbox), [0, 1]);
}

#[test]
fn a_batch_job_that_is_only_renamed_does_not_run_again() {
    let sandbox = Sandbox::new();
    let runs = sandbox.path("runs");
    let job = |name| batch(name, &format!("echo ran >> {}", runs.display()));
    settings(&sandbox, "");
    sandbox.put(job("old"));
    sandbox.ok(&["apply"]);
    until("it is collected", || {
        sandbox.ok(&["gc"]);
        (sandbox.try_api("GET", "/v1/job/old", "").unwrap().0 == 404).then_some(())
    });
    sandbox.remove("old.nomad.hcl");
    sandbox.put(job("new"));
    settings(&sandbox, "job \"new\" { moved_from = \"old\" }");
    sandbox.ok(&["apply"]);
    sandbox.ok(&["apply"]);
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "ran\n");
    assert_eq!(sandbox.status_of("new")["health"], "succeeded");
}

#[test]
fn a_batch_job_whose_file_comes_back_runs_again_only_after_destroy() {
    let sandbox = Sandbox::new();
    let runs = sandbox.path("runs");
    let job = batch("once", &format!("echo ran >> {}", runs.display()));
    sandbox.put(service("web", "1"));
    sandbox.put(job.clone());
    sandbox.ok(&["apply"]);
    sandbox.remove("once.nomad.hcl");
    for command in ["apply", "gc", "apply"] {
        sandbox.ok(&[command]);
    }
    sandbox.put(job);
    sandbox.ok(&["apply"]).says("has succeeded before");
    assert_eq!(std::fs::read_to_string(&runs).unwrap(), "ran\n");
    sandbox.ok(&["destroy", "--yes"]);
    sandbox.ok(&["apply"]);
    assert_eq!(std::fs::read_to_string(&runs).unwrap(), "ran\nran\n");
}

#[test]
fn a_rename_keeps_an_autoscalers_count_and_a_rollbacks_hold() {
    let sandbox = Sandbox::new();
    let scaled = |name, version| service(name, version).group("scaling {\nmin = 1\nmax = 9\n}");
    settings(&sandbox, "");
    for version in ["1", "2"] {
        sandbox.put(scaled("old", version));
        sandbox.ok(&["apply"]);
    }
    sandbox.ok(&["rollback", "old"]);
    sandbox.tamper("old", |job| job["TaskGroups"][0]["Count"] = 3.into());
    sandbox.remove("old.nomad.hcl");
    sandbox.put(scaled("new", "2"));
    settings(&sandbox, "job \"new\" { moved_from = \"old\" }");
    sandbox.run(&["apply"]).exits(8).says("rolled back").says("--retry new");
    sandbox.ok(&["apply", "--retry", "new"]);
    assert_eq!(running(&sandbox), [0, 3]);
}

#[test]
fn destroy_of_a_file_that_two_jobs_came_from_stops_one_at_a_time() {
    let sandbox = Sandbox::new();
    settings(&sandbox, "job \"old\" { prune = false }");
    for name in ["old", "new"] {
        sandbox.write("jobs/db.nomad.hcl", &service(name, "1").text());
        sandbox.ok(&["apply"]);
    }
    sandbox.ok(&["destroy", "--yes", "jobs/db.nomad.hcl"]).says("left running");
    assert_eq!(running(&sandbox), [1, 0]);
    std::fs::remove_dir_all(sandbox.repo.join("jobs")).unwrap();
    sandbox.ok(&["destroy", "--yes", "jobs/db.nomad.hcl"]);
    assert_eq!(running(&sandbox), [0, 0]);
}

#[test]
fn a_new_job_does_not_write_beside_a_protected_one_whose_file_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.configure(&format!("host_volume \"data\" {{ path = {:?} }}", sandbox.repo), "");
    let volume =
        |more| format!("volume \"data\" {{\ntype = \"host\"\nsource = \"data\"\n{more}\n}}");
    let sandbox = with_old(sandbox, &volume(""));
    settings(&sandbox, "job \"old\" { prune = false }");
    sandbox.put(service("new", "1").group(&volume("")));
    for _ in 0..2 {
        sandbox.run(&["apply"]).exits(8).says("`trueup destroy old.nomad.hcl`");
    }

    sandbox.put(service("new", "1").group(&volume("access_mode = \"single-node-multi-writer\"")));
    sandbox.ok(&["apply"]);
    assert_eq!(running(&sandbox), [1, 1]);
}

#[test]
fn a_rename_does_not_take_a_job_away_from_its_host_volume() {
    let mut cluster = trueup::testing::Cluster::empty();
    for _ in 0..2 {
        let machine = cluster.add();
        machine.configure(
            &format!("host_volume \"data\" {{ path = {:?} }}", machine.repo),
            &format!("name = {:?}", machine.name),
        );
    }
    let cluster = cluster.started(1, 1);
    let on = |name, node| {
        service(name, "1").group(&crate::support::blocks::claim("data")).group(&format!(
            "constraint {{\nattribute = \"${{node.unique.name}}\"\nvalue = {node:?}\n}}"
        ))
    };
    cluster[0].put(on("old", "m1"));
    settings(&cluster[0], "");
    cluster[0].ok(&["apply", "--local"]);
    cluster[0].remove("old.nomad.hcl");
    cluster[0].put(on("new", "m0"));
    settings(&cluster[0], "job \"new\" { moved_from = \"old\" }");
    cluster[0].run(&["apply", "--local"]).exits(4).says("its data is on m1");
    assert_eq!(cluster[0].running("old").len(), 1);
}
