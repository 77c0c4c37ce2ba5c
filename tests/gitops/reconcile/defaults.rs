//! What a pass does, and refuses, when nobody has given it a setting or a flag.

use serde_json::json;
use trueup::testing::jobs::{batch, service};
use trueup::testing::{Sandbox, until_true};

use super::applied;

#[test]
fn nothing_is_removed_while_a_linked_folder_is_unread() {
    let sandbox = Sandbox::new();
    for name in ["web", "db"] {
        sandbox.write(&format!("prod/{name}.nomad.hcl"), &service(name, "1").text());
    }
    sandbox.commit("first");
    sandbox.ok(&["apply", "prod"]);
    sandbox.remove("prod/db.nomad.hcl");
    sandbox.write("common/db.nomad.hcl", &service("db", "1").text());
    std::os::unix::fs::symlink("../common", sandbox.repo.join("prod/common")).unwrap();
    sandbox.write("prod/web.nomad.hcl", &service("web", "2").text());
    sandbox.commit("moved");
    for flags in [&["--force-prune"][..], &["--ref", "HEAD"]] {
        sandbox
            .run(&[&["apply", "prod"], flags].concat())
            .exits(8)
            .says("may have moved into common");
    }
    assert_eq!((sandbox.running("db").len(), sandbox.version("web")), (1, 1));
    sandbox.write("prod/trueup.hcl", "exclude = [\"common/**\"]");
    sandbox.ok(&["apply", "prod"]);
    assert_eq!(sandbox.running("db").len(), 0);
}

#[test]
fn a_source_with_environments_writes_nothing_without_one() {
    let mut sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "environment \"prod\" { address = \"http://127.0.0.1:9\" }");
    sandbox.put(service("web", "1"));
    sandbox.env.retain(|(name, _)| name != "TRUEUP_ADDR");
    for command in [
        "apply",
        "reconcile",
        "reconcile --watch",
        "destroy --yes",
        "plan --out a.plan",
        "var put a b=c",
    ] {
        sandbox.run(&Vec::from_iter(command.split(' '))).exits(3).says("needs --env").says("prod");
    }
    sandbox.ok(&["plan"]);
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn apply_keeps_to_deploy_windows_also_with_a_saved_plan() {
    let sandbox = applied(&["web"]);
    let freeze = "deploy_window {\ncron = \"* * * * *\"\nduration = \"1h\"\ndeny = true\n}";
    sandbox.write("trueup.hcl", &format!("name = \"shop\"\n{freeze}"));
    sandbox.ok(&["apply"]);
    sandbox.put(service("web", "2"));
    let saved = sandbox.path("shop.plan");
    let saved = saved.to_str().unwrap();
    sandbox.ok(&["plan", "--out", saved]).says("no deploy window is open now");
    sandbox.run(&["apply"]).exits(8).says("--ignore-windows");
    sandbox.run(&["apply", "--plan", saved]).exits(8).says("--ignore-windows");
    assert_eq!(sandbox.version("web"), 0);
    sandbox.ok(&["apply", "--plan", saved, "--ignore-windows"]);
    sandbox.put(service("web", "3"));
    sandbox.ok(&["apply", "--ignore-windows"]);
    assert_eq!(sandbox.version("web"), 2);
}

#[test]
fn a_count_applies_until_something_has_scaled_the_group() {
    let sandbox = Sandbox::new();
    let apply = |count: u32| {
        sandbox.put(
            service("web", "1")
                .group(&format!("count = {count}\nscaling {{\nmin = 1\nmax = 9\n}}")),
        );
        sandbox.ok(&["apply"])
    };
    let count = || sandbox.get("/v1/job/web")["TaskGroups"][0]["Count"].as_u64().unwrap();
    for written in [1, 3, 2] {
        apply(written);
        assert_eq!(count(), u64::from(written));
    }
    sandbox.ok(&["rollback", "web"]);
    apply(1);
    assert_eq!(count(), 1);
    sandbox.api("PUT", "/v1/job/web/scale", &json!({"Count": 4, "Target": {"Group": "g"}}));
    apply(1);
    apply(2).says("has been scaled to 4, so its new count of 2 is not applied");
    assert_eq!(count(), 4);
}

#[test]
fn apply_does_the_rest_and_then_fails_if_nothing_of_a_group_runs() {
    let sandbox = Sandbox::new();
    let flag = sandbox.path("broken");
    let other = "group \"other\" {\ntask \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"sleep\"\nargs = [\"600\"]\n}\n}\n}";
    sandbox.put(
        service("web", "1")
            .job(other)
            .script(&format!("until [ -e {} ]; do sleep 0.1; done; exit 1", flag.display())),
    );
    sandbox.ok(&["apply"]);
    std::fs::write(&flag, "").unwrap();
    until_true("one group dies", || sandbox.running("web").len() == 1);
    sandbox.put(service("api", "1"));
    sandbox.run(&["apply"]).exits(5).says("--retry web");
    assert_eq!(sandbox.running("api").len(), 1);
    sandbox.run(&["apply", "--detach"]).exits(5);
}

#[test]
fn destroy_stops_the_launches_of_a_periodic_job() {
    let sandbox = Sandbox::new();
    sandbox.put(batch("backup", "exec sleep 600").job("periodic {\ncrons = [\"0 0 1 1 *\"]\n}"));
    sandbox.ok(&["apply"]);
    sandbox.api("PUT", "/v1/job/backup/periodic/force", &json!({}));
    let is_running = || sandbox.get("/v1/allocations")[0]["ClientStatus"] == "running";
    until_true("the launch runs", is_running);
    sandbox.ok(&["destroy", "--yes"]);
    assert!(!is_running());
}

#[test]
fn a_plan_shows_what_reaches_the_host_or_would_mislead() {
    let sandbox = Sandbox::new();
    sandbox.commit("empty");
    let task = "template {\ndata = \"COLOUR=a#b\"\ndestination = \"local/env\"\nenv = true\n}\n\
        constraint {\nattribute = \"meta.rack\"\nvalue = \"r1\"\n}";
    let volumes = "volumes = [\"pgdata:/data\", \"local:/etc/app\", \"../../x:/x\"]\nprivileged = true\ncommand =";
    sandbox.write(
        "db.nomad.hcl",
        &service("db", "1").image("db:1").task(task).text().replace("command =", volumes),
    );
    let plan = sandbox.ok(&["plan", "--base", "HEAD", "--format", "json"]).json();
    assert_eq!(
        plan["changes"][0]["risks"],
        json!([
            {"kind": "reaches_host", "task": "t", "by": "privileges"},
            {"kind": "reaches_host", "task": "t", "by": "host_paths"},
            {"kind": "volume_in_allocation", "volume": "pgdata"},
            {"kind": "value_cut_short", "variable": "COLOUR"},
            {"kind": "constraint_on_text", "attribute": "meta.rack"},
        ])
    );
}

#[test]
fn nothing_is_removed_for_an_exported_submodule_or_a_link_into_an_excluded_folder() {
    let sandbox = applied(&["web", "db"]);
    sandbox.remove("db.nomad.hcl");
    sandbox.write(".gitmodules", "[submodule \"common\"]\npath = common\nurl = ../common.git\n");
    std::fs::create_dir(sandbox.repo.join("common")).unwrap();
    sandbox.run(&["apply"]).exits(8).says("may have moved into common");
    std::fs::remove_dir(sandbox.repo.join("common")).unwrap();
    sandbox.write("lib/common/db.nomad.hcl", &service("db", "1").text());
    sandbox.write("trueup.hcl", "name = \"shop\"\nexclude = [\"lib\"]");
    std::os::unix::fs::symlink("lib/common", sandbox.repo.join("common")).unwrap();
    sandbox.run(&["apply"]).exits(8).says("may have moved into common");
}

#[test]
fn a_freeze_at_the_top_level_holds_in_an_environment_that_has_its_own_hours() {
    let sandbox = Sandbox::new();
    let window = |deny| {
        format!("deploy_window {{\ncron = \"* * * * *\"\nduration = \"1h\"\ndeny = {deny}\n}}\n")
    };
    sandbox.write(
        "trueup.hcl",
        &format!("{}environment \"prod\" {{\n{}}}", window(true), window(false)),
    );
    sandbox.put(service("web", "1"));
    sandbox.run(&["apply", "--env", "prod"]).exits(8).says("no deploy window is open");
}

#[test]
fn a_rename_keeps_the_old_jobs_sticky_data_for_a_revert() {
    let sandbox = applied(&["web"]);
    let seen = sandbox.path("seen");
    let script =
        format!("echo row >> local/rows; cp local/rows {}; exec sleep 600", seen.display());
    let rename = |from: &str, to: &str| {
        sandbox.write(
            "trueup.hcl",
            &format!("name = \"shop\"\njob {to:?} {{ moved_from = {from:?} }}"),
        );
        sandbox.write(
            "db.nomad.hcl",
            &service(to, "").script(&script).group("ephemeral_disk { sticky = true }").text(),
        );
        sandbox.ok(&["apply"])
    };
    rename("pg", "db");
    rename("db", "pg").says("data left behind").never_says("is deleted");
    sandbox.ok(&["gc"]);
    rename("pg", "db");
    until_true("it has its data", || std::fs::read_to_string(&seen).unwrap() == "row\nrow\n");
}
