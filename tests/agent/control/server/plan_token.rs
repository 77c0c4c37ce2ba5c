//! A `plan` token finds no secret on any route, however many places the jobs hold one in.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use trueup::testing::{Cluster, Machine, until};

use super::security::routes;
use crate::support::https::{HttpsClient, MachineCredentials, outsider};
use crate::support::tasks::job;

/// Every value of the sensitive variable starts so.
const SECRET: &str = "open-sesame";

const IN_GROUP: &str = r#"
    meta {
      Name = var.phrase
    }
    affinity {
      attribute = "${meta.rack}"
      value     = var.phrase
    }
    network {
      port "http" {}
    }
    service {
      name = "site"
      port = "http"
      tags = ["a", "b=${var.phrase}"]
      meta {
        Type = var.phrase
      }
      check {
        type      = "http"
        path      = "/${var.phrase}"
        interval  = "1s"
        timeout   = "1s"
        on_update = "ignore"
        header {
          X-A = [var.phrase]
        }
      }
    }"#;
const IN_TASK: &str = r#"
    env {
      PHRASE = var.phrase
    }
    template {
      data        = "first\nsecond ${var.phrase}\n"
      destination = "local/a"
    }"#;

fn declare(cluster: &Cluster, name: &str, top: &str, text: String) -> String {
    let text = text.replacen("  group ", &format!("{top}\n  group "), 1);
    let text = match top.contains("batch") {
        true => text.replace("update {\nmin_healthy_time = \"1ms\"\n}", ""),
        false => text,
    };
    cluster.declare(
        name,
        &format!("variable \"phrase\" {{}}\n{}", text.replace("PHRASE!", "${var.phrase}")),
    )
}

/// Leaves the secret in specs, old versions, launches, task events, services, deployments,
/// evaluations and a batch job's outcome. Returns the source.
fn deploy(cluster: &Cluster) -> String {
    let server = &cluster[0];
    let missing = |name| job(name, "", "", "").replace("/bin/sh", "/missing/PHRASE!/run");
    let batch = "type = \"batch\"";
    let launcher = format!(
        "{batch}\nparameterized {{\nmeta_optional = [\"a\"]\n}}\nperiodic {{\ncrons = [\"@yearly\"]\n}}"
    );
    let web = job("web", "echo PHRASE!; exec sleep 600", IN_GROUP, IN_TASK);
    declare(cluster, "web", "name = var.phrase", web);
    declare(cluster, "reverted", "", job("reverted", "exec sleep 600 # PHRASE!", "", ""));
    let source = declare(cluster, "report", &launcher, job("report", "true", "", IN_TASK));
    fs::write(format!("{source}/trueup.hcl"), "sensitive = [\"phrase\"]").unwrap();
    let apply = |nth: u8| {
        server.run(&["apply", "--local", &source, "--var", &format!("phrase={SECRET}-{nth}")])
    };
    apply(1).exits(0);

    let sent = json!({"Meta": {"a": SECRET}});
    let path = format!("/v1/job/report/dispatch?idempotency_token={SECRET}");
    let child =
        server.api("PUT", &path, &sent)["DispatchedJobID"].as_str().unwrap().replace('/', "%2F");
    server.api("PUT", &format!("/v1/job/{child}/periodic/force"), &json!({}));
    declare(cluster, "report", &launcher, job("report", "true", "", ""));
    declare(cluster, "reverted", "", job("reverted", "exec sleep 601", "", ""));
    apply(2).exits(0);

    declare(cluster, "reverted", "", job("reverted", "exec sleep 601", "", "env {\nA = 1\n}"));
    declare(cluster, "broken", "", missing("broken"));
    declare(cluster, "once", batch, missing("once"));
    let rule =
        "constraint {\nattribute = \"${meta.rack}\"\noperator = \"!=\"\nvalue = var.phrase\n}";
    declare(cluster, "picky", "", job("picky", "exec sleep 600", rule, ""));
    apply(2).exits(5);
    server.api("PUT", "/v1/job/reverted/revert", &json!({"JobVersion": 0}));
    let mut picky = server.get("/v1/job/picky");
    picky["TaskGroups"][0]["Constraints"][0]["Operand"] = "=".into();
    picky["TaskGroups"][0]["Name"] = "renamed".into();
    server.api("PUT", "/v1/jobs", &json!({"Job": picky}));
    server.set_variable("nomad/jobs/web", SECRET);
    source
}

/// Everything that can stand for a parameter of a route.
fn ids(server: &Machine) -> BTreeSet<String> {
    let mut ids = BTreeSet::from(["site".to_owned(), "nomad/jobs/web".to_owned()]);
    let text = |id: &Value| id.as_str().unwrap().to_owned();
    for (listing, taken) in
        [("jobs", 99), ("allocations", 1), ("deployments", 1), ("evaluations", 1), ("nodes", 1)]
    {
        let all = server.get(&format!("/v1/{listing}"));
        ids.extend(
            all.as_array()
                .unwrap()
                .iter()
                .take(taken)
                .map(|it| text(&it["ID"]).replace('/', "%2F")),
        );
    }
    let records = server.get("/v1/vars?prefix=trueup/");
    ids.extend(records.as_array().unwrap().iter().map(|it| text(&it["Path"])));
    ids
}

#[test]
fn no_route_shows_a_plan_token_a_secret() {
    let cluster = Cluster::of(1, 0);
    let (server, source) = (&cluster[0], deploy(&cluster));
    for route in [
        "job/web",
        "job/reverted",
        "job/broken/deployment",
        "job/once/summary",
        "job/picky/evaluations",
        "services",
        "allocations",
    ] {
        let has_secret = || server.get(&format!("/v1/{route}")).to_string().contains(SECRET);
        until(&format!("{route} holds the secret"), || has_secret().then_some(()));
    }
    let token = server.token("plan");
    let plan = HttpsClient::new(&server.ok(&["cluster", "ca"]).stdout, None, &token);
    let mut answered = BTreeSet::new();
    let mut call = |method: &str, route: &str, path: &str, body: &Value| {
        let (status, reply) = plan.request(server, method, path, &body.to_string()).unwrap();
        assert!(status < 500 && !reply.contains(SECRET), "{method} {path}: {status} {reply}");
        answered.extend((status == 200).then(|| format!("{method} {}", &route[4..])));
        (status, reply)
    };
    let query = "meta=true&diffs=true&all=true&items=true";
    let ids = ids(server);
    let live = |id: &str| {
        let (_, job) = plan.request(server, "GET", &format!("/v1/job/{id}"), "").unwrap();
        serde_json::from_str::<Value>(&job).unwrap_or_default()
    };
    for route in routes() {
        let has_parameter = route.split('/').any(|part| part == "x");
        for id in ids.iter().take(if has_parameter { usize::MAX } else { 1 }) {
            let path = Vec::from_iter(route.split('/').map(|it| if it == "x" { id } else { it }))
                .join("/");
            let (status, _) = call("GET", &route, &format!("{path}?{query}"), &Value::Null);
            let filtered = call("GET", &route, &format!("{path}?filter=ID+is+empty"), &Value::Null);
            assert_ne!(filtered.0, 200, "{path} takes a filter");
            let job = if route.ends_with("/plan") {
                live(if has_parameter { id } else { "picky" })
            } else {
                live("web")
            };
            let body = json!({"Job": job, "Register": [job], "Diff": true, "Context": "all"});
            let (put_status, _) = call("PUT", &route, &path, &body);
            if status == 403
                && put_status == 403
                && !["/v1/var/x", "/v1/job/x/plan"].contains(&&*route)
            {
                break;
            }
        }
    }
    call("GET", "/v1/vars", "/v1/vars?prefix=trueup/&items=true", &Value::Null);
    let expected = "GET agent/health, GET agent/self, GET job/x, GET job/x/deployment, \
        GET job/x/deployments, GET job/x/evaluations, GET job/x/summary, GET jobs, GET namespaces, \
        GET nodes, GET regions, GET status/leader, GET trueup/agent, \
        GET trueup/latest-job-deletion, GET trueup/stands-in-for-consul, GET var/x, GET vars, \
        GET volumes, PUT job/x/plan, PUT trueup/plan, PUT validate/job";
    assert_eq!(Vec::from_iter(answered).join(", "), expected);

    // What is left is enough for the plan that an administrator gets.
    let steps = |token: &str| {
        let args = ["plan", &source, "--format", "json", "--var", "phrase=unknown"];
        let output = outsider(&cluster, 0, token).run(&args).never_says(SECRET);
        let mut plan: Value = serde_json::from_str(&output.stdout).unwrap();
        for step in plan["changes"].as_array_mut().unwrap() {
            step["fields"].take();
        }
        assert_ne!(plan["changes"], json!([]));
        plan["changes"].take()
    };
    assert_eq!(steps(&token), steps(&server.token("admin")));
}
