//! The built-in catalogue, and each kind of check.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::{Value, json};
use trueup::testing::{Sandbox, is_alive, signal, until};

use crate::support::tasks::{IDLE, TaskSandbox, checked, service, template};
use crate::support::web_server::{WebServer, self_signed};

const PORT: &str = "network {\nport \"http\" {}\n}\n";
const ANY_HEALTH: &str =
    "update {\nmin_healthy_time = \"1ms\"\nhealth_check = \"task_states\"\n}\n";

fn instances(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    sandbox.get(&format!("/v1/service/{name}?health=any")).as_array().unwrap().clone()
}

#[track_caller]
fn until_health_is(sandbox: &Sandbox, name: &str, health: &str) {
    until(&format!("{name} is {health}"), || {
        instances(sandbox, name).first().filter(|it| it["Health"] == health).map(drop)
    });
}

#[test]
fn a_consul_service_is_found_without_consul_and_plan_says_so_once() {
    let sandbox = Sandbox::new();
    let api = service(
        "api",
        "port = \"http\"\ntags = [\"v1\", \"${NOMAD_JOB_NAME}\"]\nmeta {\nslot = \"${NOMAD_ALLOC_INDEX}\"\n}",
    );
    let text = r#"{{ range service "v1.api" }}{{ .Address }}:{{ .Port }} {{ .Tags }} {{ .ServiceMeta.slot }} {{ .Status }}{{ end }} {{ range services }}{{ .Name }}{{ end }} {{ len nodes }} {{ datacenters }} {{ len node.Services }} {{ service "api" | byMeta "slot|int" | sprig_keys }}"#;
    sandbox.write_job("web", IDLE, "", &template("local/a", text, "change_mode = \"noop\""));
    sandbox.write_job("backend", IDLE, &format!("{PORT}{api}"), "");
    assert_eq!(sandbox.ok(&["plan", "--local"]).output().matches("built-in catalogue").count(), 1);

    sandbox.apply().exits(0).says("built-in catalogue");
    let port = sandbox.port("backend", "http");
    sandbox.until_file_is(
        "web",
        "local/a",
        &format!("127.0.0.1:{port} [backend v1] 0 passing api 1 [dc1] 1 [00000]"),
    );
    assert_eq!(
        sandbox.get("/v1/services"),
        json!([{"Namespace": "default", "Services": [{"ServiceName": "api", "Tags": ["backend", "v1"]}]}])
    );

    sandbox.remove("backend.nomad.hcl");
    sandbox.apply().exits(0);
    sandbox.until_file_is("web", "local/a", "  1 [dc1] 0 []");
}

#[test]
fn two_tasks_may_each_have_a_legacy_port_of_one_label() {
    let sandbox = Sandbox::new();
    let own = |name| format!("resources {{\n{PORT}}}\n{}", service(name, "port = \"http\""));
    let first = format!(
        "task \"first\" {{\ndriver = \"raw_exec\"\nconfig {{\ncommand = \"/bin/sleep\"\nargs = [\"600\"]\n}}\n{}}}",
        own("first")
    );
    sandbox.write_job(
        "web",
        "echo $NOMAD_PORT_http > local/port; exec sleep 600",
        &first,
        &own("second"),
    );
    sandbox.apply().exits(0);
    let [first, second] =
        ["first", "second"].map(|name| instances(&sandbox, name)[0]["Port"].to_string());
    assert!(first != second && sandbox.task_file("web", "local/port").trim() == second);
}

#[test]
fn a_canary_has_its_own_tags_until_it_is_promoted() {
    let sandbox = Sandbox::new();
    let api = service(
        "api",
        "tags = [\"live\"]\ncanary_tags = [\"canary\"]\ncanary_meta {\nnew = \"yes\"\n}",
    );
    let group = format!("update {{\ncanary = 1\nmin_healthy_time = \"1ms\"\n}}\n{api}");
    let seen = || {
        let mut all: Vec<_> = instances(&sandbox, "api")
            .iter()
            .map(|it| format!("{}{}", it["Tags"], it["Meta"]))
            .collect();
        all.sort();
        all.join(" ")
    };
    sandbox.write_job("web", IDLE, &group, "");
    sandbox.apply().exits(0);
    sandbox.write_job("web", "exec sleep 601", &group, "");
    sandbox.apply().exits(9);
    assert_eq!(seen(), r#"["canary"]{"new":"yes"} ["live"]{}"#);

    sandbox.ok(&["promote", "--local", "web"]);
    until("only the promoted one is listed", || (seen() == r#"["live"]{}"#).then_some(()));
}

#[test]
fn a_promotion_never_leaves_the_catalogue_without_a_live_copy() {
    for disk in ["", "ephemeral_disk { sticky = true }"] {
        let sandbox = Sandbox::new();
        let api = service("api", "tags = [\"live\"]\ncanary_tags = [\"canary\"]");
        let group = format!(
            "update {{\ncanary = 1\nauto_promote = true\nmin_healthy_time = \"1ms\"\n}}\n{api}\n{disk}"
        );
        let release = |number: u32| {
            sandbox.write_job("web", &format!("{IDLE}{number}"), &group, "");
            sandbox.apply().exits(0);
        };
        release(0);
        std::thread::scope(|scope| {
            let releases = scope.spawn(|| (1..6).for_each(release));
            while !releases.is_finished() {
                let listed = instances(&sandbox, "api");
                assert!(listed.iter().any(|it| it["Tags"] == json!(["live"])), "{listed:?}");
            }
        });
    }
}

#[test]
fn a_proxys_socket_reads_the_services_of_every_namespace_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/proxy", "key=value");
    let listed = service("shop", "provider = \"nomad\"");
    sandbox.write_job(
        "proxy",
        IDLE,
        &listed,
        "identity {\nname = \"services\"\naud = [\"services\"]\n}",
    );
    sandbox.write_job("plain", IDLE, "", "identity { env = true }");
    let other = crate::support::tasks::job("other", IDLE, &listed, "");
    sandbox.write("other.nomad.hcl", &other.replacen('{', "{\nnamespace = \"staging\"", 1));
    sandbox.apply().exits(0);
    assert!(!sandbox.task_path("plain", "secrets/services.sock").exists());

    let folder = std::fs::File::open(sandbox.task_path("proxy", "secrets")).unwrap();
    let socket =
        format!("/proc/self/fd/{}/services.sock", std::os::fd::AsRawFd::as_raw_fd(&folder));
    let call = |method, path| {
        let stream = std::os::unix::net::UnixStream::connect(&socket).unwrap();
        let (status, body) = trueup::testing::exchange(stream, method, path, "").unwrap();
        (status, serde_json::from_str::<Value>(&body).unwrap_or_default())
    };
    let all = call("GET", "/v1/services?namespace=*").1;
    assert_eq!([0, 1].map(|nth| &all[nth]["Services"][0]["ServiceName"]), ["shop", "shop.staging"]);
    for (path, job) in [
        ("/v1/service/shop", "proxy"),
        ("/v1/service/shop?namespace=*", "proxy"),
        ("/v1/service/shop.staging?namespace=*", "other"),
        ("/v1/service/shop?namespace=staging", "other"),
    ] {
        let found = call("GET", path).1;
        assert_eq!(
            Vec::from_iter(found.as_array().unwrap().iter().map(|it| &it["JobID"])),
            [job],
            "{path}"
        );
    }
    for (method, path) in [
        ("GET", "/v1/var/nomad/jobs/proxy"),
        ("GET", "/v1/jobs"),
        ("GET", "/v1/event/stream?topic=Job"),
        ("DELETE", "/v1/service/shop"),
        ("PUT", "/v1/jobs"),
    ] {
        assert_eq!(call(method, path).0, 403, "{method} {path}");
    }
}

#[test]
fn a_service_leaves_before_its_shutdown_delay() {
    let sandbox = Sandbox::new();
    sandbox.write_job(
        "web",
        "echo $$ > local/pid; exec sleep 600",
        &service("whole", ""),
        &(service("api", "") + "shutdown_delay = \"10m\""),
    );
    sandbox.apply().exits(0);
    let pid = sandbox.task_file("web", "local/pid").trim().parse().unwrap();
    assert_eq!(["api", "whole"].map(|it| instances(&sandbox, it).len()), [1, 1]);

    let id = sandbox.allocations("web")[0]["ID"].as_str().unwrap().to_owned();
    sandbox.api("PUT", &format!("/v1/client/allocation/{id}/restart"), &json!({}));
    sandbox.until_event("web", "Waiting 10m");
    assert!(instances(&sandbox, "api").is_empty() && is_alive(pid));
    sandbox.api("DELETE", "/v1/job/web", &Value::Null);
    until("the group's service has left", || instances(&sandbox, "whole").is_empty().then_some(()));
    assert!(is_alive(pid));
    signal(pid, rustix::process::Signal::KILL);
}

#[test]
fn checks_decide_what_templates_see_and_survive_the_agents_restart() {
    let (sandbox, web) = (Sandbox::new(), WebServer::start());
    web.serve("/health", "fine");
    let http = "type = \"http\"\npath = \"/health?by=${NOMAD_JOB_NAME}\"\nmethod = \"PUT\"\nheader {\nHost = [\"api.test\"]\n}";
    let group = checked("api", web.port, http) + &checked("port", web.port, "type = \"tcp\"");
    sandbox.write_job("backend", IDLE, &group, "");
    sandbox.apply().exits(0);
    let counts = r#"{{ service "api" | len }}{{ service "api|passing,warning" | len }}{{ service "api|any" | len }}{{ service "port" | len }}"#;
    sandbox.write_job(
        "web",
        "cat local/a >> local/seen; exec sleep 600",
        "",
        &template("local/a", counts, ""),
    );
    sandbox.apply().exits(0);
    let request = &web.requests("/health")[0];
    assert!(
        request.starts_with("PUT /health?by=backend ") && request.contains("host: api.test"),
        "{request}"
    );

    sandbox.restart_agent();
    web.reply("/health", "429 Too Many Requests", b"", false);
    sandbox.until_file_is("web", "local/seen", "11110111");
    web.reply("/health", "503 Unavailable", b"", false);
    sandbox.until_file_is("web", "local/seen", "111101110011");
    drop(web);
    until_health_is(&sandbox, "port", "critical");
}

#[test]
fn a_script_check_passes_warns_fails_and_restarts_its_task() {
    let sandbox = Sandbox::new();
    let code = sandbox.path("code");
    std::fs::write(&code, "0").unwrap();
    let restart = "check_restart {\nlimit = 1\ngrace = \"0s\"\nignore_warnings = true\n}";
    let check = format!(
        "check {{\ntype = \"script\"\ncommand = \"/bin/sh\"\nargs = [\"-c\", \"echo ailing; exit $(cat {})\"]\ninterval = \"1s\"\ntimeout = \"30s\"\n{restart}\n}}",
        code.display()
    );
    sandbox.write_job("web", IDLE, "", &service("api", &check));
    sandbox.apply().exits(0);
    until_health_is(&sandbox, "api", "passing");

    std::fs::write(&code, "1").unwrap();
    until_health_is(&sandbox, "api", "warning");
    std::fs::write(&code, "2").unwrap();
    sandbox.until_event("web", "exit code 2 (ailing)");
}

/// Answers gRPC's health check for the service `shop` with `status`, and knows no other.
async fn answer_grpc(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
    status: u8,
) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let is_health = request.uri().path() == "/grpc.health.v1.Health/Check";
            let is_known = is_health
                && request.into_body().data().await?.ok()? == b"\0\0\0\0\x06\x0a\x04shop"[..];
            let mut stream = respond.send_response(http::Response::new(()), false).ok()?;
            stream.send_data(vec![0, 0, 0, 0, 2, 8, status].into(), false).ok()?;
            let code = ("grpc-status".parse().ok()?, if is_known { 0.into() } else { 5.into() });
            stream.send_trailers(http::HeaderMap::from_iter([code])).ok()
        });
    }
    None
}

#[test]
fn a_grpc_check_asks_for_its_service_with_or_without_tls() {
    let (sandbox, runtime, status) =
        (Sandbox::new(), tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicU8::new(1)));
    let [plain, secure] = [None, Some(self_signed())].map(|tls| {
        let (listener, status) = (
            runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(),
            status.clone(),
        );
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, status) = (tls.clone(), status.load(Ordering::Relaxed));
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => answer_grpc(tls.accept(stream).await.ok()?, status).await,
                        None => answer_grpc(stream, status).await,
                    }
                });
            }
        });
        port
    });
    let grpc = |name, port, more: &str| checked(name, port, &format!("type = \"grpc\"\n{more}"));
    let services = [
        grpc("plain", plain, "grpc_service = \"shop\""),
        grpc("unknown", plain, "grpc_service = \"other\"\ninitial_status = \"passing\""),
        grpc(
            "secure",
            secure,
            "grpc_service = \"shop\"\ngrpc_use_tls = true\ntls_skip_verify = true",
        ),
        grpc(
            "untrusted",
            secure,
            "grpc_service = \"shop\"\ngrpc_use_tls = true\ninitial_status = \"passing\"",
        ),
    ];
    sandbox.write_job("web", IDLE, &(services.concat() + ANY_HEALTH), "");
    sandbox.apply().exits(0);
    for (name, health) in [
        ("plain", "passing"),
        ("unknown", "critical"),
        ("secure", "passing"),
        ("untrusted", "critical"),
    ] {
        until_health_is(&sandbox, name, health);
    }
    status.store(2, Ordering::Relaxed);
    until_health_is(&sandbox, "plain", "critical");
}

#[test]
fn members_find_each_other_before_anybody_else_finds_them() {
    let sandbox = Sandbox::new();
    let never = "provider = \"nomad\"\nport = \"http\"\ncheck {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}";
    let count =
        template("local/count", r#"{{ len (nomadService "member") }}"#, "change_mode = \"noop\"");
    sandbox.write_job(
        "member",
        IDLE,
        &format!("count = 2\n{PORT}{}", service("member", never)),
        &count,
    );
    sandbox.write_job("client", IDLE, "", &count);
    sandbox.ok(&["apply", "--local", "--detach"]);
    until("both run", || (sandbox.running("member").len() == 2).then_some(()));
    sandbox.until_file_is("member", "local/count", "2");
    assert_eq!(sandbox.task_file("client", "local/count"), "0");
    assert_eq!(sandbox.get("/v1/service/member"), json!([]));

    let _listener =
        std::net::TcpListener::bind(("127.0.0.1", sandbox.port("member", "http"))).unwrap();
    sandbox.until_file_is("client", "local/count", "1");
    assert_eq!(sandbox.get("/v1/service/member").as_array().unwrap().len(), 1);
}

#[test]
fn two_jobs_that_restart_for_each_others_service_come_to_rest() {
    let sandbox = Sandbox::new();
    let check = "provider = \"nomad\"\nport = \"http\"\ncheck {\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}";
    for (own, other) in [("a", "b"), ("b", "a")] {
        let peers = template("local/peers", &format!("{{{{ len (nomadService {other:?}) }}}}"), "");
        let script = "sleep 1; exec busybox httpd -f -p $NOMAD_ADDR_http";
        let group =
            format!("update {{\nmin_healthy_time = \"2s\"\n}}\n{PORT}{}", service(own, check));
        sandbox.write_job(own, script, &group, &format!("kill_signal = \"SIGKILL\"\n{peers}"));
    }
    sandbox.apply().exits(0);
    let is_at_rest = |job| {
        let inputs = &sandbox.running(job)[0]["Inputs"];
        inputs["Readiness"] == "healthy"
            && inputs["IsChanging"] == false
            && sandbox.task_file(job, "local/peers") == "1"
    };
    until("both are at rest", || (is_at_rest("a") && is_at_rest("b")).then_some(()));
    assert!(
        ["a", "b"].iter().all(|job| sandbox.task_state(job)["Restarts"].as_u64().unwrap() <= 1)
    );
}

#[test]
fn a_copy_that_restarts_has_left_the_catalogue_when_it_gets_its_signal() {
    let sandbox = Sandbox::new();
    let socket = sandbox.data_dir.join("agent.sock");
    let look = format!(
        "curl -s --unix-socket {} http://agent/v1/service/whole >local/tmp; mv local/tmp local/listed",
        socket.display()
    );
    let script =
        format!("trap '{look}; exit' TERM; echo up >local/up; while :; do sleep 0.05; done");
    sandbox.write_job(
        "web",
        &script,
        &service("whole", "provider = \"nomad\""),
        "kill_signal = \"SIGTERM\"\nkill_timeout = \"30s\"",
    );
    sandbox.apply().exits(0);
    sandbox.task_file("web", "local/up");
    until("it is listed", || sandbox.get("/v1/service/whole").get(0).cloned());
    sandbox.ok(&["restart", "--local", "web"]);
    assert_eq!(sandbox.task_file("web", "local/listed").trim(), "[]");
}
