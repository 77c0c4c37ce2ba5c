//! Sticky data stays with its slot through whatever an operator does, and goes only with its job.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use trueup::testing::jobs::{JobFile, batch, service};
use trueup::testing::{Sandbox, until, until_true};

/// Each start adds its version to both kinds of sticky folder, and notes what they then hold.
fn db(sandbox: &Sandbox, version: &str) -> JobFile {
    let seen = sandbox.path("seen");
    let script = format!(
        "printf {version} | tee -a local/f >>../alloc/data/f; \
         echo $(cat local/f) $(cat ../alloc/data/f) >>{}; exec sleep 600",
        seen.display()
    );
    service("db", "").script(&script).group("ephemeral_disk { sticky = true }")
}

#[track_caller]
fn until_it_has_seen(sandbox: &Sandbox, starts: usize, data: &str) {
    let line = until("the task has started", || {
        let seen = fs::read_to_string(sandbox.path("seen")).ok()?;
        seen.split_inclusive('\n').nth(starts - 1).filter(|it| it.ends_with('\n')).map(String::from)
    });
    assert_eq!(line, format!("{data} {data}\n"));
}

fn deployed() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put(db(&sandbox, "1"));
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 1, "1");
    sandbox
}

fn folders(sandbox: &Sandbox) -> Vec<PathBuf> {
    let entries = fs::read_dir(sandbox.data_dir.join("alloc")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Collects the garbage, and waits until the node has swept. A plain job's folder shows that.
fn collect(sandbox: &Sandbox) {
    let before = folders(sandbox);
    sandbox.write("other/plain.nomad.hcl", &batch("plain", "true").text());
    sandbox.ok(&["apply", "other"]);
    sandbox.ok(&["destroy", "other", "--yes"]);
    sandbox.remove("other/plain.nomad.hcl");
    sandbox.ok(&["gc"]);
    until_true("the node has swept", || folders(sandbox).iter().all(|it| before.contains(it)));
}

#[test]
fn it_outlasts_stops_by_hand_drains_and_collection() {
    let sandbox = deployed();
    let alloc = sandbox.running("db")[0]["ID"].as_str().unwrap().to_owned();
    sandbox.api("PUT", &format!("/v1/allocation/{alloc}/stop"), &Value::Null);
    until_it_has_seen(&sandbox, 2, "11");

    sandbox.ok(&["agent", "stop", "--drain"]);
    sandbox.start_agent();
    until_it_has_seen(&sandbox, 3, "111");

    sandbox.api("DELETE", "/v1/job/db", &Value::Null);
    until_true("it has stopped", || sandbox.get("/v1/job/db")["Status"] == "dead");
    collect(&sandbox);
    assert_eq!(sandbox.allocations("db").len(), 0);
    sandbox.ok(&["agent", "stop"]);
    sandbox.put(db(&sandbox, "2"));
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 4, "1112");
}

#[test]
fn it_outlasts_a_reverted_version_whose_task_has_another_name() {
    let sandbox = deployed();
    let broken =
        db(&sandbox, "2").script("exit 1").update("auto_revert = true\nmin_healthy_time = \"5s\"");
    sandbox.write("db.nomad.hcl", &broken.text().replace("task \"t\"", "task \"renamed\""));
    sandbox.run(&["apply"]).exits(5);
    until_it_has_seen(&sandbox, 2, "11");
}

#[test]
fn it_outlasts_the_restore_of_a_snapshot_with_or_without_its_job() {
    let sandbox = Sandbox::new();
    sandbox.start_agent();
    let save = |file| drop(sandbox.ok(&["cluster", "snapshot", "save", file]));
    let restore = |file| {
        sandbox.ok(&["agent", "stop"]);
        sandbox.ok(&["cluster", "snapshot", "restore", file, "--yes"]);
        sandbox.start_agent();
    };
    save("empty.json");
    for (starts, version, data) in [(1, "1", "1"), (2, "2", "12")] {
        save("earlier.json");
        sandbox.put(db(&sandbox, version));
        sandbox.ok(&["apply"]);
        until_it_has_seen(&sandbox, starts, data);
    }
    restore("earlier.json");
    until_it_has_seen(&sandbox, 3, "121");

    restore("empty.json");
    collect(&sandbox);
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 4, "1212");
}

#[test]
fn it_goes_with_its_job_and_the_plan_says_so_first() {
    let sandbox = deployed();
    sandbox.run(&["plan"]).never_says("sticky");
    sandbox.remove("db.nomad.hcl");
    sandbox.put(service("web", "1"));
    sandbox.run(&["plan"]).says("data loss: its sticky data is deleted");
    sandbox.ok(&["apply", "--force-prune"]).says("stopped, and its sticky data is deleted");
    sandbox.ok(&["gc"]);
    until_true("its folder is deleted", || folders(&sandbox).len() == 1);

    sandbox.put(db(&sandbox, "2"));
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 2, "2");
}

#[test]
fn a_purged_job_starts_afresh_while_its_old_task_still_stops() {
    let sandbox = Sandbox::new();
    sandbox.put(db(&sandbox, "1").group("shutdown_delay = \"3s\""));
    sandbox.ok(&["apply"]);
    let job = sandbox.get("/v1/job/db");
    sandbox.api("DELETE", "/v1/job/db?purge=true", &Value::Null);
    sandbox.api("PUT", "/v1/jobs", &json!({"Job": job}));
    until_it_has_seen(&sandbox, 2, "1");
}

#[test]
fn the_plan_says_when_a_new_name_leaves_it_behind() {
    let sandbox = deployed();
    for (old, new) in
        [("task \"t\"", "task \"u\""), ("group \"g\"", "group \"h\""), ("true", "false")]
    {
        sandbox.write("db.nomad.hcl", &db(&sandbox, "1").text().replace(old, new));
        sandbox.run(&["plan"]).says("data left behind: sticky data of group g");
    }
    sandbox.write("db.nomad.hcl", &db(&sandbox, "1").text().replace("\"t\"", "\".sticky.json\""));
    sandbox.run(&["plan"]).exits(3).says("labels sticky data");
}

/// Leaves the data of a job that is stopped and collected, and no agent. Returns its folder.
fn at_rest(sandbox: &Sandbox) -> PathBuf {
    sandbox.api("DELETE", "/v1/job/db", &Value::Null);
    until_true("it has stopped", || sandbox.get("/v1/job/db")["Status"] == "dead");
    collect(sandbox);
    sandbox.ok(&["agent", "stop"]);
    folders(sandbox).remove(0)
}

#[test]
fn a_lost_label_costs_no_data() {
    let sandbox = deployed();
    let folder = at_rest(&sandbox);
    let records = sandbox.data_dir.join("node/allocs").join(folder.file_name().unwrap());
    let files = [folder.join(".sticky.json"), records.join("sticky.json")];
    let whole = fs::read(&files[0]).unwrap();
    files.iter().for_each(|file| fs::write(file, "").unwrap());
    sandbox.run(&["agent"]).exits(3).says(".sticky.json");
    sandbox.run(&["agent", "repair"]).exits(3).says(".sticky.json");

    fs::write(&files[1], whole).unwrap();
    fs::remove_file(&files[0]).unwrap();
    sandbox.start_agent();
    collect(&sandbox);
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 2, "11");
}

#[test]
fn a_missing_folder_is_not_taken_for_empty_data() {
    let sandbox = deployed();
    let folder = at_rest(&sandbox);
    fs::rename(sandbox.data_dir.join("alloc"), sandbox.data_dir.join("away")).unwrap();
    sandbox.run(&["agent"]).exits(3).says(folder.to_str().unwrap()).says("held sticky data");

    sandbox.ok(&["agent", "repair"]);
    sandbox.ok(&["apply"]);
    until_it_has_seen(&sandbox, 2, "1");
}
