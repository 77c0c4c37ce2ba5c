//! `status` and `events` on the embedded agent. The scenarios have what must be alike on Nomad.

use std::fs;

use trueup::testing::jobs::{batch, crashing, service, slow};
use trueup::testing::{Background, Cluster, Sandbox, http_get, until, until_true};

use crate::support::tasks::{checked, template};
use crate::support::text::assert_has;
use crate::support::watching::{WatchSandbox, port_after, receiver};
use crate::support::web_server::WebServer;

pub const CLOSED: &str =
    "deploy_window {\ncron = \"* * * * *\"\nduration = \"1h\"\ndeny = true\n}\n";

fn listed(sandbox: &Sandbox, flags: &[&str]) -> Vec<String> {
    let status = sandbox.ok(&[&["status", "--format", "json"], flags].concat()).json();
    let name = |it: &serde_json::Value| {
        format!("{}/{}", it["namespace"].as_str().unwrap(), it["job"].as_str().unwrap())
    };
    status["jobs"].as_array().unwrap().iter().map(name).collect()
}

#[test]
fn troubled_jobs_come_first_and_each_says_why_its_change_is_not_live() {
    let sandbox = Sandbox::new();
    sandbox.put(service("api", "1"));
    sandbox.put(service("db", "1"));
    sandbox.put(crashing("web"));
    sandbox.run(&["apply"]).exits(5);
    sandbox.write("trueup.hcl", CLOSED);
    sandbox.put(service("db", "2"));
    sandbox.put(service("mail", "1"));
    sandbox.run(&["reconcile"]).exits(8);
    assert_eq!(
        listed(&sandbox, &[]),
        ["web", "mail", "db", "api"].map(|it| format!("default/{it}"))
    );
    sandbox
        .ok(&["status", "db"])
        .says("a change is waiting: no deploy window is open")
        .says("--ignore-windows");
    sandbox.ok(&["status", "mail"]).says("its creation is waiting");
    sandbox.ok(&["status", "web"]).says("Exited with code 1").says("trueup resume web");
}

#[test]
fn a_change_that_the_record_has_no_room_for_is_not_called_in_sync() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]);
    sandbox.write("trueup.hcl", CLOSED);
    sandbox.put(service("web", "2"));
    (0..200).for_each(|nth| sandbox.put(service(&format!("new-{nth}"), "1")));
    sandbox.ok(&["reconcile"]);
    assert_eq!(sandbox.status_of("web")["sync"], "unknown");
}

#[test]
fn a_commit_that_a_watcher_refuses_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("trueup.hcl", "max_prune = 0");
    ["api", "web"].into_iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit("Start");
    let _watcher = sandbox.watch_in_sync(&["--ref", "HEAD"]);
    sandbox.remove("api.nomad.hcl");
    sandbox.put(service("web", "2"));
    sandbox.commit("Drop the API");
    let web = until("it is pending", || {
        Some(sandbox.status_of("web")).filter(|it| it["sync"] == "pending")
    });
    assert_has(web["why"].as_str().unwrap(), "--force-prune");
}

#[test]
fn an_environment_or_a_namespace_narrows_every_command() {
    let sandbox = Sandbox::new();
    let environment =
        |name| format!("environment \"{name}\" {{\nvar_files = [\"{name}.vars.hcl\"]\n}}\n");
    sandbox.write("trueup.hcl", &["prod", "staging", "test"].map(environment).concat());
    for name in ["prod", "staging", "test"] {
        sandbox.write(&format!("{name}.vars.hcl"), &format!("space = {name:?}"));
    }
    let web = service("web", "1").job("namespace = var.space").text();
    sandbox.write("web.nomad.hcl", &format!("variable \"space\" {{}}\n{web}"));
    sandbox.ok(&["apply", "--env", "staging"]);
    sandbox.run(&["restart", "web", "--env", "prod"]).exits(3).says("there is no job web");
    sandbox.ok(&["apply", "--env", "prod"]);
    assert_eq!(listed(&sandbox, &[]), ["prod/web", "staging/web"]);
    assert_eq!(listed(&sandbox, &["--env", "prod"]), ["prod/web"]);
    assert_eq!(listed(&sandbox, &["--namespace", "staging"]), ["staging/web"]);
    sandbox.ok(&["status", "--env", "test"]).says("No jobs of ");
    sandbox.ok(&["suspend", "web", "--env", "prod"]).says("prod/web");
    sandbox.ok(&["events", "--env", "prod"]).says("ran `trueup suspend`").never_says("staging");
    sandbox.ok(&["events", "--namespace", "staging"]).says("staging/web").never_says("prod/");
}

#[test]
fn the_revision_is_the_one_that_serves() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1").update("auto_revert = true"));
    let first = sandbox.commit("Start");
    sandbox.ok(&["apply"]);
    sandbox.put(crashing("web").update("auto_revert = true"));
    sandbox.commit("Break it");
    sandbox.run(&["apply"]).exits(5);
    assert_eq!(sandbox.status_of("web")["revision"], first);
    sandbox.put(slow("web").update("canary = 1"));
    sandbox.commit("Try a canary");
    sandbox.ok(&["apply", "--detach"]);
    until_true("the canary runs", || sandbox.running("web").len() == 2);
    assert_eq!(sandbox.status_of("web")["revision"], first);
}

#[test]
fn events_outlast_the_job_and_the_agent_and_hold_no_secret() {
    let sandbox = Sandbox::new();
    let job = batch("import", "echo $TOKEN; exit 113").task("env { TOKEN = var.token }").text();
    let unstartable = batch("broken", "").text().replace("\"/bin/sh\"", "\"/${var.token}\"");
    for (name, job) in [("import", job), ("broken", unstartable)] {
        sandbox.write(
            &format!("{name}.nomad.hcl"),
            &format!("variable \"token\" {{\nsensitive = true\n}}\n{job}"),
        );
    }
    sandbox.commit("Import");
    sandbox.run(&["apply", "--var", "token=marker-one"]).exits(5);
    sandbox.ok(&["var", "put", "nomad/jobs/import", "token=marker-two"]);
    sandbox.ok(&["destroy", "--yes"]);
    sandbox.ok(&["gc"]);
    sandbox.kill_agent();
    sandbox.start_agent();
    sandbox
        .ok(&["events", "import"])
        .says("Import")
        .says("task t exited with code 113")
        .says("`destroy`");
    sandbox
        .ok(&["events"])
        .says("could not be started")
        .says("`trueup var put`")
        .says("`trueup gc`")
        .says("it has joined");
    sandbox.ok(&["events", "--format", "json"]).never_says("marker");
    assert!(
        !sandbox.get("/v1/vars?prefix=trueup/events&items=true").to_string().contains("marker")
    );
    sandbox.run(&["events", "imprt"]).exits(3).says("did you mean import");
}

#[test]
fn a_page_of_events_that_cannot_be_read_stops_no_deploy() {
    let sandbox = Sandbox::new();
    sandbox.start_agent();
    let newer = serde_json::json!({"Items": {"format": "99", "events": "?"}});
    (0..8).for_each(|page| {
        drop(sandbox.api("PUT", &format!("/v1/var/trueup/events/deploy/{page}"), &newer))
    });
    sandbox.put(service("web", "1"));
    sandbox.ok(&["apply"]).says("will not show some events of this pass");
    sandbox.ok(&["events"]).says("written by a newer trueup");
    assert_eq!(sandbox.get("/v1/var/trueup/events/deploy/0")["Items"], newer["Items"]);
}

#[test]
fn a_lost_node_is_named() {
    let mut cluster = Cluster::with_short_grace(1, 1);
    cluster[0].ok(&["node", "disable", "m0"]);
    cluster.apply(0, "web", 1, "");
    cluster.power_off(1, &["web"]);
    let web = until("it is blocked", || {
        Some(cluster[0].status_of("web")).filter(|it| it["health"] == "blocked")
    });
    assert_has(web["why"].as_str().unwrap(), "its node m1 was lost; waiting for a node");
    cluster[0].ok(&["status"]).says("node m1 is down");
    cluster[0]
        .ok(&["events"])
        .says("heartbeats have stopped")
        .says("its node was lost")
        .says("`trueup node disable`");
}

#[test]
fn a_job_whose_allocations_were_collected_still_gives_its_exit_code() {
    let sandbox = Sandbox::new();
    let stop = sandbox.path("stop");
    let script = format!("until [ -e {stop:?} ]; do sleep 0.1; done; exit 113");
    sandbox.put(service("web", "").script(&script));
    sandbox.put(service("plain", "").script(&script).update("max_parallel = 0"));
    sandbox.put(service("shipper", "").script(&script).job("type = \"system\""));
    sandbox.ok(&["apply"]);
    fs::write(stop, "").unwrap();
    for job in ["web", "plain", "shipper"] {
        until_true("it is collected", || {
            sandbox.ok(&["gc"]).code == 0 && sandbox.allocations(job).is_empty()
        });
        assert_eq!(sandbox.status_of(job)["health"], "failed");
        sandbox.ok(&["status", job]).says("exited with code 113");
    }
}

#[test]
fn what_a_check_quotes_reaches_neither_status_nor_a_chat() {
    let (sandbox, server, (url, posts)) = (Sandbox::new(), WebServer::start(), receiver(""));
    server.serve("/health", "ok");
    let check = checked(
        "web",
        server.port,
        "type = \"http\"\npath = \"/health\"\ncheck_restart {\nlimit = 1\ngrace = \"0s\"\n}",
    );
    let reads = template(
        "secrets/env",
        r#"{{ with nomadVar "nomad/jobs/web" }}P={{ .word }}{{ end }}"#,
        "env = true",
    );
    sandbox.ok(&["var", "put", "--local", "nomad/jobs/web", "word=marker-one"]);
    sandbox.put(service("web", "1").group(&check).task(&reads));
    sandbox.ok(&["apply"]);
    let watcher = sandbox.watch_in_sync(&["--notify-url", &url]);
    server.reply("/health", "500 Broken\r\nContent-Length: 24", b"cannot log in marker-one", false);
    let told = posts.recv_timeout(trueup::testing::WAIT_TIMEOUT).unwrap().to_string();
    assert_has(&told, "check");
    until_true("it has failed", || sandbox.running("web").is_empty());
    sandbox.ok(&["status"]).says("cannot log in").never_says("marker");
    sandbox.ok(&["status", "web", "--format", "json"]).never_says("marker");
    assert!(!(told + &watcher.output()).contains("marker"));
}

#[test]
fn an_outage_after_a_failed_canary_is_told_and_so_is_its_end() {
    let (sandbox, (url, posts)) = (Sandbox::new(), receiver(""));
    let stop = sandbox.path("stop");
    sandbox.put(
        service("web", "").script(&format!("until [ -e {stop:?} ]; do sleep 0.1; done; exit 113")),
    );
    sandbox.ok(&["apply"]);
    sandbox.put(crashing("web").update("canary = 1"));
    sandbox.run(&["apply"]).exits(5);
    let watcher = sandbox.watch(&[
        "--notify-url",
        &url,
        "--notify-format",
        "json",
        "--metrics-listen",
        "127.0.0.1:0",
    ]);
    watcher.until_it_says("web is left alone");
    until("it has looked", || {
        http_get(port_after(&watcher, "/health"), "/metrics").filter(|it| it.contains("job_id"))
    });
    let next_of_health = || {
        std::iter::repeat_with(|| posts.recv_timeout(trueup::testing::WAIT_TIMEOUT).unwrap())
            .find(|it| it["jobs"][0]["health"].is_string())
            .unwrap()
    };
    fs::write(stop, "").unwrap();
    assert_has(next_of_health()["message"].as_str().unwrap(), "exited with code 113");
    sandbox.ok(&["status"]).says("version 0 is down");
    sandbox.put(service("web", "3"));
    assert_eq!(next_of_health()["event"], "recovery");
}

#[test]
fn a_watchers_metrics_follow_the_jobs_that_change_and_keep_the_others() {
    let sandbox = Sandbox::new();
    ["api", "db", "web"].iter().for_each(|name| sandbox.put(service(name, "1")));
    sandbox.commit("Start");
    let watcher = sandbox.watch_in_sync(&["--ref", "main", "--metrics-listen", "127.0.0.1:0"]);
    let port = port_after(&watcher, "/health");
    let until_in_sync = |expected: &[(&str, u8)]| {
        let line = |(job, value): &(&str, u8)| {
            format!(r#"trueup_watch_job_in_sync{{namespace="default",job_id="{job}"}} {value}"#)
        };
        until(&format!("the metrics have {expected:?}"), || {
            let metrics = http_get(port, "/metrics")?;
            let mut lines =
                Vec::from_iter(metrics.lines().filter(|it| it.contains("job_in_sync{")));
            lines.sort_unstable();
            (lines == Vec::from_iter(expected.iter().map(line))).then_some(())
        });
    };
    until_in_sync(&[("api", 1), ("db", 1), ("web", 1)]);
    sandbox.ok(&["suspend", "db"]);
    until_in_sync(&[("api", 1), ("db", 0), ("web", 1)]);
    sandbox.remove("web.nomad.hcl");
    sandbox.commit("Drop one");
    until_in_sync(&[("api", 1), ("db", 0)]);
    sandbox.ok(&["resume", "db"]);
    until_in_sync(&[("api", 1), ("db", 1)]);
}

mod promtool {
    use super::*;

    #[test]
    #[ignore = "needs promtool"]
    fn the_example_alerts_pass_their_tests_and_use_metrics_that_a_watcher_has() {
        let (sandbox, folder) =
            (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/prometheus"));
        let promtool = |script: &str| {
            Background::start(sandbox.program("sh").args(["-c", script])).finish().exits(0)
        };
        promtool(&format!("promtool test rules {folder}/alerts.test.yml")).says("SUCCESS");

        sandbox.put(service("api", "1"));
        sandbox.put(crashing("web"));
        let watcher = sandbox.watch(&["--metrics-listen", "127.0.0.1:0"]);
        watcher.until_it_says("web is left alone");
        let port = port_after(&watcher, "/health");
        let lines = [
            r#"job_unhealthy{namespace="default",job_id="web"} 1"#,
            r#"job_unhealthy{namespace="default",job_id="api"} 0"#,
            r#"job_in_sync{namespace="default",job_id="web"} 0"#,
            r#"job_status{namespace="default",job_id="api",health="healthy",sync="in sync"} 1"#,
        ];
        let metrics = until("it has each job", || {
            http_get(port, "/metrics").filter(|it| lines.iter().all(|line| it.contains(line)))
        });
        fs::write(sandbox.path("metrics"), &metrics).unwrap();
        promtool(&format!("promtool check metrics < {:?}", sandbox.path("metrics")));
        let rules = fs::read_to_string(format!("{folder}/alerts.yml")).unwrap();
        for name in rules
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .filter(|it| it.starts_with("trueup_"))
        {
            assert_has(&metrics, &format!("# TYPE {name} "));
        }
    }
}

#[test]
fn an_uncommitted_edit_is_not_credited_to_the_last_commit() {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.commit("Add web");
    sandbox.ok(&["apply"]);
    let is_dirty = || sandbox.ok(&["status", "web", "--format", "json"]).json()["dirty"].clone();
    assert_eq!(is_dirty(), false);
    sandbox.put(service("web", "2"));
    sandbox.ok(&["apply"]);
    assert_eq!(is_dirty(), true);
    sandbox.ok(&["status"]).says("-dirty");
    sandbox.ok(&["status", "web"]).says("with uncommitted changes");
    assert_eq!(sandbox.ok(&["history", "web"]).stdout.matches("-dirty").count(), 1);
}

#[test]
fn the_last_launch_outlasts_garbage_collection() {
    let sandbox = Sandbox::new();
    sandbox.put(batch("yearly", "true").job("periodic { crons = [\"0 0 1 7 * 2099\"] }"));
    sandbox.ok(&["apply"]);
    sandbox.ok(&["run", "yearly"]);
    let last =
        || sandbox.ok(&["status", "yearly", "--format", "json"]).json()["last_launch"].clone();
    let before = last();
    until_true("the launch is collected", || {
        sandbox.ok(&["gc"]);
        sandbox.get("/v1/jobs").as_array().unwrap().len() == 1
    });
    assert!(before.is_string());
    assert_eq!(last(), before);
}
