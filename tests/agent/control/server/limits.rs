//! No number, name or size in a job or a request can take the agent down.

use serde_json::{Value, json};
use trueup::testing::{Sandbox, until};

use crate::support::tasks::{IDLE, TaskSandbox, job};

#[test]
fn a_job_past_a_limit_is_refused_with_its_line_and_is_fine_for_nomad() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(140_000);
    let in_task = |block: &str| job("web", IDLE, "", block);
    for (text, written, limit) in [
        (job("web", IDLE, "update {\ncanary = 4000000000\n}", ""), "canary", "50000"),
        (in_task(&format!("env {{\nA = \"1\"\nLONG = \"{long}\"\n}}")), "LONG", "131071 bytes"),
        (job("web", &long, "", ""), "args", "131071 bytes"),
        (in_task("").replace("\"app\"", &format!("{:?}", &long[..250])), "task ", "200 bytes"),
    ] {
        sandbox.write("web.nomad.hcl", &text);
        let line = 1 + text.lines().position(|it| it.contains(written)).unwrap();
        sandbox.ok(&["validate"]);
        for command in [["validate", "--embedded"], ["plan", "--local"], ["apply", "--local"]] {
            let refused = sandbox.run(&command).exits(3).says(&format!("limit of {limit}"));
            assert!(refused.says(&format!("web.nomad.hcl:{line}:")).stderr.len() < 2_000);
        }
    }
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn every_route_that_takes_a_job_names_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.write_job("web", IDLE, "", "");
    let launcher = "parameterized {\nmeta_optional = [\"a\"]\n}";
    sandbox.put(trueup::testing::jobs::batch("report", "true").job(launcher));
    sandbox.apply().exits(0);
    let mut huge = sandbox.get("/v1/job/web");
    huge["TaskGroups"][0]["Update"]["Canary"] = 4_000_000_000_u64.into();
    let (one, several) = (json!({"Job": huge}), json!({"Register": [huge]}));
    let empty_groups = |count| json!({"Job": {"ID": "web", "TaskGroups": vec![json!([]); count]}});
    let mut counted = sandbox.get("/v1/job/web");
    counted["TaskGroups"][0]["Count"] = 50_000.into();
    for (route, body, status, limit) in [
        ("jobs", &one, 400, "50000"),
        ("job/web", &one, 400, "50000"),
        ("job/web/plan", &one, 400, "50000"),
        ("validate/job", &one, 200, "50000"),
        ("trueup/plan", &several, 200, "50000"),
        ("trueup/plan", &json!({"Register": vec![counted; 21]}), 400, "1000000"),
        ("job/web/scale", &json!({"Target": {"Group": "main"}, "Count": i64::MAX}), 400, "50000"),
        ("job/report/dispatch", &json!({"Meta": {"a": "x".repeat(140_000)}}), 400, "131071 bytes"),
        ("jobs", &empty_groups(1_001), 400, "1000"),
        ("jobs", &empty_groups(50_001), 413, "50000"),
    ] {
        let reply = sandbox.try_api("PUT", &format!("/v1/{route}"), &body.to_string()).unwrap();
        assert!(
            reply.0 == status && reply.1.contains(&format!("limit of {limit}")),
            "{route}: {reply:?}"
        );
    }
    assert_eq!((sandbox.version("web"), sandbox.running("web").len()), (0, 1));
}

/// The JSON pointer of every number in a value.
fn numbers(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::Number(_) => vec![at.to_owned()],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(nth, it)| numbers(it, &format!("{at}/{nth}")))
            .collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, it)| numbers(it, &format!("{at}/{key}"))).collect()
        }
        _ => Vec::new(),
    }
}

/// The tests' build panics on an overflow, so this finds any sum that does not saturate.
#[test]
fn the_extremes_of_every_number_in_a_job_are_refused_or_harmless() {
    let sandbox = Sandbox::new();
    let group = r#"
        shutdown_delay = "1ms"
        network {
          port "http" {}
        }
        disconnect {
          lost_after = "1h"
        }
        spread {
          attribute = "${node.datacenter}"
        }
        service {
          name = "web"
          port = "http"
          check {
            type     = "tcp"
            interval = "1s"
            timeout  = "1s"
            check_restart {
              limit = 9
            }
          }
        }"#;
    let task = r#"
        kill_timeout = "1ms"
        identity {
          name = "api"
          ttl  = "1h"
          file = true
        }
        template {
          data        = "{{ nomadVarExists `nomad/jobs` }}"
          destination = "local/a"
          wait {
            min = "1s"
            max = "2s"
          }
        }"#;
    sandbox.start_agent();
    let parse = json!({"JobHCL": job("web", IDLE, group, task), "Canonicalize": true});
    let mut base = sandbox.api("PUT", "/v1/jobs/parse", &parse);
    base["TaskGroups"][0]["Update"]["ProgressDeadline"] = 0.into();
    base["TaskGroups"][0]["Tasks"][0]["Resources"] =
        json!({"CPU": 1, "MemoryMB": 10, "MemoryMaxMB": 0});
    let pointers = numbers(&base, "");
    assert!(pointers.len() > 40, "{pointers:?}");

    // Every extreme that is accepted is planned alone, and then run together with the others.
    for (id, extreme) in [("largest", i64::MAX), ("smallest", i64::MIN)] {
        base["ID"] = id.into();
        let mut together = base.clone();
        for pointer in &pointers {
            let plan = |job: &Value| {
                let mut job = job.clone();
                *job.pointer_mut(pointer).unwrap() = extreme.into();
                let body = json!({"Job": job}).to_string();
                let reply = sandbox.try_api("PUT", &format!("/v1/job/{id}/plan"), &body).unwrap();
                assert!(matches!(reply.0, 200 | 400), "{pointer}: {reply:?}");
                let is_placed =
                    reply.1.contains("\"Place\":1") && reply.1.contains("\"FailedTGAllocs\":{}");
                is_placed.then_some(job)
            };
            together = plan(&base).and_then(|_| plan(&together)).unwrap_or(together);
        }
        assert!(together.to_string().matches(&extreme.to_string()).count() > 5, "{together}");
        sandbox.api("PUT", "/v1/jobs", &json!({"Job": together}));
        until("it runs", || sandbox.running(id).pop());
        sandbox.api("DELETE", &format!("/v1/job/{id}"), &Value::Null);
        until("it has stopped", || sandbox.running(id).is_empty().then_some(()));
    }
    let log = std::fs::read_to_string(sandbox.data_dir.join("agent.log")).unwrap();
    assert!(!log.contains("panicked"), "{log}");
}
