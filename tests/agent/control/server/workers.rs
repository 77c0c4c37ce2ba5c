//! A worker gets from the servers, and tells them, only what its allocations' jobs declare.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use trueup::testing::{Cluster, preferring, until};

use crate::support::https::{HttpsClient, MachineCredentials};

#[test]
fn a_worker_is_held_to_what_its_job_declares() {
    let mut cluster = Cluster::of(1, 1);
    let service = "service {\nname = \"${NOMAD_JOB_NAME}\"\nprovider = \"nomad\"\n\
        tags = [\"on-${node.unique.name}\"]\n}";
    let identity = "identity {\nname = \"api\"\naud = [\"a.test\"]\nttl = \"1h\"\nfile = true\n}";
    let job = cluster.job("web", 1, 1, &(preferring("m1") + service));
    let job = job.replace("env {", &format!("{identity}\nenv {{"));
    cluster[0].ok(&["apply", "--local", &cluster.declare("web", &job)]);
    cluster[0].set_variable("nomad/jobs/web", "its-own");
    cluster[0].set_variable("nomad/jobs/bank", "another's");
    let published =
        until("the service is listed", || cluster[0].get("/v1/service/web").get(0).cloned());
    assert_eq!(published["Tags"], json!(["on-m1"]));
    let (alloc, mut node) = (cluster[0].running("web")[0].clone(), cluster[0].node("m1"));

    // From here on the test speaks for the worker.
    cluster[1].kill();
    let server = &cluster[0];
    let worker =
        HttpsClient::new(&server.ok(&["cluster", "ca"]).stdout, Some(&cluster[1].identity()), "");
    let call = |body: Value| {
        worker.request(server, "POST", "/v1/trueup/member/node", &body.to_string()).unwrap()
    };
    let look_up = |subject: &str, name: &str, options: Value| {
        let query = json!({"subject": subject, "name": name, "options": options});
        let (_, reply) =
            call(json!({"LookUp": {"alloc": alloc["ID"], "task": "sleep", "queries": [query]}}));
        serde_json::from_str::<Value>(&reply).unwrap()["LookUp"]["answers"][0].get("Ok").cloned()
    };
    let report = |status: &str, services: Value| {
        let report = json!({"id": alloc["ID"], "status": status, "description": "", "tasks": {}, "services": services});
        assert_eq!(call(json!({"Report": [report]})).0, 200);
    };

    let token = look_up("Identity", "api", json!({"aud": "a.test"})).unwrap();
    let claims = URL_SAFE_NO_PAD.decode(token.as_str().unwrap().split('.').nth(1).unwrap());
    let claims: Value = serde_json::from_slice(&claims.unwrap()).unwrap();
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 3600);
    for (name, audience) in
        [("api", "bank.test"), ("default", "a.test"), ("vault_default", "vault.io")]
    {
        assert_eq!(
            look_up("Identity", name, json!({"aud": audience, "ttl": "5m"})),
            None,
            "{name}"
        );
    }
    assert!(look_up("Variable", "nomad/jobs/web", json!({})).is_some());
    for path in ["nomad/jobs/bank", "trueup/jobs/web", "nomad/jobs/web/../bank"] {
        assert_eq!(look_up("Variable", path, json!({})), None, "{path}");
    }

    report("running", json!([{"ID": published["ID"], "Name": "bank"}]));
    assert_eq!(server.get("/v1/services"), json!([]));
    report("running", json!([{"ID": published["ID"], "Name": "web", "Tags": ["host=bank"]}]));
    assert_eq!(server.get("/v1/service/web")[0]["Tags"], json!([]));
    report("complete", json!([]));
    assert_eq!(look_up("Identity", "api", json!({"aud": "a.test"})), None);
    assert_eq!(look_up("Variable", "nomad/jobs/web", json!({})), None);

    let register =
        |node: &Value| call(json!({"Register": {"described": node, "is_starting": false}}));
    node["Capacity"]["CpuMhz"] = u64::MAX.into();
    assert_eq!(register(&node).0, 200);
    assert_eq!(server.node("m1")["Capacity"]["CpuMhz"], u32::MAX);
    node["Meta"] = json!({"a": "x".repeat(3 << 20)});
    assert!(matches!(register(&node), (400, why) if why.contains("limit of 2 MiB")));
    server.ok(&["cluster", "status"]);
}
