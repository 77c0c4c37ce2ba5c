//! What a `deploy` token may do to a host, what a `plan` token sees of a pipeline's values, and what is
//! left of a token once it has been revoked.

use std::fs;

use serde_json::json;
use trueup::testing::jobs::{batch, service};
use trueup::testing::{Cluster, Sandbox, until_true};

use crate::support::https::outsider;

fn client(cluster: &Cluster, role: &str, name: &str) -> Sandbox {
    let token = cluster[0].ok(&["token", "create", "--role", role, "--name", name]).stdout;
    outsider(cluster, 0, token.trim())
}

fn add_setting(cluster: &mut Cluster, nth: usize, setting: &str) {
    cluster[nth].stop();
    let file = cluster[nth].data_dir.join("agent.hcl");
    fs::write(&file, fs::read_to_string(&file).unwrap() + setting).unwrap();
    cluster[nth].listen(&[]);
}

const ALLOWS_RAW_EXEC: &str = "\nplugin \"raw_exec\" {\nconfig { enabled = true }\n}\n";

#[test]
fn a_deploy_token_reaches_only_a_host_whose_settings_allow_it() {
    let mut cluster = Cluster::of(1, 1);
    let (deploy, admin) = (client(&cluster, "deploy", "ci"), client(&cluster, "admin", "ops"));
    admin.put(service("own", "1"));
    admin.ok(&["apply"]);
    deploy.run(&["exec", "own", "--", "true"]).exits(7).says("may not exec into it");
    admin.ok(&["exec", "own", "--", "true"]);

    deploy.put(service("web", "1").group("count = 4"));
    deploy
        .run(&["apply"])
        .exits(3)
        .says("`enabled = true` in the `config` block of `plugin \"raw_exec\"`");
    let saved = deploy.path("web.plan");
    admin.ok(&["plan", deploy.repo.to_str().unwrap(), "--out", saved.to_str().unwrap()]);
    deploy.run(&["apply", "--plan", saved.to_str().unwrap()]).exits(3).says("nothing was changed");
    let container = service("web", "1").image("a:1").text();
    for (setting, remedy) in [
        ("privileged = true", "allow_privileged = true"),
        ("volumes = [\"/:/host\"]", "volumes { enabled = true }"),
    ] {
        deploy.write(
            "web.nomad.hcl",
            &container.replace("command =", &format!("{setting}\ncommand =")),
        );
        deploy.run(&["apply"]).exits(3).says(remedy);
    }

    add_setting(&mut cluster, 1, ALLOWS_RAW_EXEC);
    let worker = cluster[1].name.clone();
    until_true("the server knows", || {
        cluster[0].get(&format!("/v1/node/{}", cluster[0].node(&worker)["ID"].as_str().unwrap()))["Attributes"]
            ["plugin.raw_exec.enabled"]
            == "true"
    });
    deploy.put(service("web", "1").group("count = 4"));
    deploy.ok(&["apply"]);
    deploy.ok(&["plan", "--detailed-exitcode"]);
    deploy.ok(&["exec", "web", "--", "true"]);
    // A change in place does not hand it the admin's tasks.
    cluster[0].ok(&["node", "disable", &worker]);
    admin.put(service("own", "2"));
    admin.ok(&["apply"]);
    cluster[0].ok(&["node", "enable", &worker]);
    let edited = client(&cluster, "deploy", "other");
    edited.put(service("own", "2").job("priority = 60"));
    edited.ok(&["apply", "--adopt-from", admin.repo.to_str().unwrap()]);
    assert_eq!(cluster[0].running("own")[0]["NodeName"], *worker);
    // An admin's change of the count does not make the tasks an admin's.
    cluster[0].api("PUT", "/v1/job/web/scale", &json!({"Count": 6, "Target": {"Group": "g"}}));
    until_true("all run", || cluster[0].running("web").len() == 6);
    assert!(cluster[0].running("web").iter().all(|it| it["NodeName"] == *worker));
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_deploy_token_does_not_become_root_by_a_name_that_the_node_fills_in() {
        let cluster = Cluster::of(1, 0);
        let deploy = client(&cluster, "deploy", "ci");
        let write = |task| {
            deploy.write(
                "web.nomad.hcl",
                &batch("web", "true").task(task).text().replace("raw_exec", "exec"),
            )
        };
        write("");
        deploy.ok(&["apply"]);
        write("user = \"root\"");
        deploy.run(&["apply"]).exits(3).says("allow_privileged = true");
        write("meta { who = \"root\" }\nuser = \"${NOMAD_META_who}\"");
        deploy.run(&["apply"]).exits(5).says("allow_privileged = true");
    }
}

#[test]
fn a_plan_token_sees_no_value_that_only_the_deploying_pipeline_has() {
    let cluster = Cluster::of(1, 0);
    let (mut admin, reader) = (client(&cluster, "admin", "ci"), client(&cluster, "plan", "pr"));
    let job = service("web", "1").task("env {\nA = var.a\nB = upper(var.b)\nC = var.c\n}").text();
    for sandbox in [&admin, &reader] {
        sandbox.write("trueup.hcl", "name = \"shop\"");
        sandbox.write(
            "web.nomad.hcl",
            &format!("variable \"a\" {{}}\nvariable \"b\" {{}}\nvariable \"c\" {{}}\n{job}"),
        );
    }
    admin.set_env("NOMAD_VAR_a", "marker-one");
    fs::write(admin.path("values.hcl"), "c = \"marker-three\"").unwrap();
    admin.ok(&[
        "apply",
        "--var",
        "b=marker-two",
        "--var-file",
        admin.path("values.hcl").to_str().unwrap(),
    ]);
    for format in ["text", "json", "markdown"] {
        let plan = reader
            .ok(&["plan", "--var", "a=x", "--var", "b=x", "--var", "c=x", "--format", format]);
        plan.says("env.B").never_says("marker").never_says("MARKER");
    }
    let failing = job.replace("/bin/sh", "/no/${var.a}/${var.b}");
    admin.write(
        "web.nomad.hcl",
        &format!("variable \"a\" {{}}\nvariable \"b\" {{}}\nvariable \"c\" {{}}\n{failing}"),
    );
    admin.run(&["apply", "--var", "b=marker-two", "--var", "c=x"]).exits(5).says("marker-one");
    reader.ok(&["var", "get", "trueup/jobs/web"]).says("/no/").never_says("marker");
}

#[test]
fn revoking_a_token_ends_its_streams_and_a_restore_does_not_revive_it() {
    let mut cluster = Cluster::of(1, 1);
    let (leaver, stayer) =
        (client(&cluster, "admin", "leaver"), client(&cluster, "read", "stayer"));
    leaver.put(
        service("web", "1")
            .script("while :; do echo tick; sleep 0.2; done")
            .group("count = 2\nconstraint {\ndistinct_hosts = true\n}"),
    );
    leaver.ok(&["apply"]);
    let shell = |alloc: &serde_json::Value| {
        leaver.spawn(&[
            "exec",
            "web",
            "--alloc",
            alloc["ID"].as_str().unwrap(),
            "--",
            "sh",
            "-c",
            "echo tick; sleep 600",
        ])
    };
    let mut streams = Vec::from_iter(cluster[0].running("web").iter().map(shell));
    streams.push(leaver.spawn(&["logs", "web", "-f"]));
    streams.iter().for_each(|it| it.until_it_says("tick"));
    let snapshot = cluster[0].path("backup.json");
    let snapshot = snapshot.to_str().unwrap();
    cluster[0].ok(&["cluster", "snapshot", "save", snapshot]);
    cluster[0].ok(&["token", "revoke", "leaver"]);
    streams.into_iter().for_each(|it| assert_ne!(it.finish().code, 0));

    cluster[0].ok(&["cluster", "remove", &cluster[1].name]);
    cluster[0].stop();
    cluster[0]
        .ok(&["cluster", "snapshot", "restore", snapshot, "--yes"])
        .says("0 workers")
        .says("1 token");
    cluster[0].listen(&[]);
    stayer.ok(&["node", "list"]);
    leaver.run(&["node", "list"]).exits(7).says("revoked");
}
