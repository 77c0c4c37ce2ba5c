//! Service registration and templates, against a real Consul.

use serde_json::{Value, json};
use trueup::testing::{PrivateNetwork, Sandbox, until};

use crate::support::peers::Peer;
use crate::support::tasks::{IDLE, TaskSandbox, checked, service, template};
use crate::support::web_server::WebServer;

fn connected() -> (Sandbox, Peer) {
    let sandbox = Sandbox::new();
    let consul = Peer::consul(&sandbox);
    sandbox.configure("", &format!("consul {{\naddress = {:?}\n}}", consul.address()));
    (sandbox, consul)
}

#[track_caller]
fn until_passing(consul: &Peer, name: &str) -> Value {
    until(&format!("{name} passes in Consul"), || {
        consul.get(&format!("health/service/{name}?passing")).get(0).cloned()
    })
}

fn names(consul: &Peer) -> Vec<String> {
    let services = consul.get("agent/services");
    let mut names: Vec<_> = services
        .as_object()
        .unwrap()
        .values()
        .map(|it| it["Service"].as_str().unwrap().into())
        .collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs consul"]
fn services_and_checks_are_kept_in_step_across_restarts_of_either() {
    let _network = PrivateNetwork::enter();
    let ((sandbox, consul), web) = (connected(), WebServer::start());
    web.serve("/health", "fine");
    let http = "type = \"http\"\npath = \"/health\"\nheader {\nX-Key = [\"k\"]\n}\n}\ntags = [\"v1\"]\nweights {\npassing = 5\nwarning = 2\n}\ntagged_addresses {\nwan = \"192.0.2.1\"";
    let script = "check {\ntype = \"script\"\ncommand = \"/bin/true\"\ninterval = \"1s\"\ntimeout = \"30s\"\n}";
    let group = checked("api", web.port, http) + &checked("port", web.port, "type = \"tcp\"");
    sandbox.write_job("web", IDLE, &group, &service("scripted", script));
    sandbox.write_job("own", IDLE, &service("native", "provider = \"nomad\""), "");
    sandbox.apply().exits(0).never_says("built-in catalogue");

    let found = until_passing(&consul, "api")["Service"].clone();
    assert_eq!(
        [&found["Tags"], &found["Port"], &found["Weights"]["Passing"]],
        [&json!(["v1"]), &json!(web.port), &json!(5)]
    );
    assert_eq!(found["TaggedAddresses"]["wan"]["Address"], "192.0.2.1");
    assert!(
        web.requests("/health").iter().any(|it| it.contains("Consul") && it.contains("X-Key: k"))
    );
    assert_eq!(
        sandbox.get("/v1/services")[0]["Services"],
        json!([{"ServiceName": "native", "Tags": []}])
    );

    drop(consul);
    let consul = Peer::consul(&sandbox);
    let before = ["api", "port", "scripted"]
        .map(|name| until_passing(&consul, name)["Service"]["ModifyIndex"].clone());

    sandbox.kill_agent();
    let id = found["ID"].as_str().unwrap();
    let stale = format!(
        "{}00000000-0000-0000-0000-000000000000-group-0-stale",
        &id[.."_trueup-12345678-".len()]
    );
    consul.call("PUT", "agent/service/register", json!({"ID": stale, "Name": "stale"}));
    consul.call("PUT", "agent/service/register", json!({"Name": "foreign"}));
    sandbox.start_agent();
    until("the stale service is gone", || {
        (names(&consul) == ["api", "foreign", "port", "scripted"]).then_some(())
    });
    assert_eq!(
        ["api", "port", "scripted"]
            .map(|name| until_passing(&consul, name)["Service"]["ModifyIndex"].clone()),
        before
    );

    sandbox.ok(&["destroy", "--local", "--yes"]);
    until("only what is not ours is left", || (names(&consul) == ["foreign"]).then_some(()));
}

#[test]
#[ignore = "needs consul"]
fn templates_ask_it_and_outlast_its_outage() {
    let _network = PrivateNetwork::enter();
    let (sandbox, consul) = connected();
    consul.call(
        "PUT",
        "agent/service/register",
        json!({"Name": "db", "Port": 5432, "Tags": ["main"], "Meta": {"v": "16"}}),
    );
    consul.call("PUT", "kv/app/deep/x", "1");
    let text = r#"{{ range service "main.db@dc1" }}{{ .Node }} {{ .Address }}:{{ .Port }} {{ .ServiceMeta.v }}{{ end }} {{ range services }}{{ .Name }},{{ end }} {{ node.Node.Node }} {{ len nodes }} {{ datacenters }} {{ tree "app" | explode | toJSON }} {{ safeLs "app" | len }} {{ keyOrDefault "no" "-" }}"#;
    let templates = template("local/key", r#"{{ key "app/colour" }}"#, "")
        + &template("local/rest", text, "change_mode = \"noop\"");
    sandbox.write_job("web", "cat local/key >> local/seen; exec sleep 600", "", &templates);
    let apply = sandbox.spawn(&["apply", "--local"]);
    apply.until_it_says("waits for key app/colour, which does not exist");
    consul.call("PUT", "kv/app/colour", "red");
    apply.finish().exits(0);
    let expected = r#"consul-node 127.0.0.1:5432 16 consul,db, consul-node 1 [dc1] {"colour":"red","deep":{"x":"1"}} 1 -"#;
    sandbox.until_file_is("web", "local/rest", expected);

    drop(consul);
    sandbox.restart_agent();
    let consul = Peer::consul(&sandbox);
    consul.call("PUT", "kv/app/colour", "blue");
    sandbox.until_file_is("web", "local/seen", "redblue");
}

#[test]
#[ignore = "needs consul"]
fn a_job_that_reads_it_runs_only_on_a_node_that_has_it() {
    let (connected, _consul) = connected();
    let settings = std::fs::read_to_string(connected.data_dir.join("agent.hcl")).unwrap();
    let block = &settings[settings.find("consul {").unwrap()..];
    let mut cluster = trueup::testing::Cluster::empty();
    let file = cluster.add().data_dir.join("agent.hcl");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + block).unwrap();
    cluster.add();
    let cluster = cluster.started(1, 1);
    let everywhere = |name| trueup::testing::jobs::service(name, "1").job("type = \"system\"");
    cluster[0].put(everywhere("plain"));
    cluster[0].put(everywhere("reader").task(&template(
        "local/db",
        r#"{{ keyOrDefault "db" "x" }}"#,
        "",
    )));
    cluster[0].ok(&["apply", "--local"]);
    let nodes =
        |job| Vec::from_iter(cluster[0].running(job).iter().map(|it| it["NodeName"].clone()));
    assert_eq!((nodes("plain").len(), nodes("reader")), (2, vec![cluster[0].name.clone().into()]));
}
