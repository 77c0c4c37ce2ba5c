//! `trueup var`, how variables are stored, and what a task may see of them.

use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use trueup::testing::{Sandbox, exchange, until};

use crate::support::tasks::{IDLE, TaskSandbox, template};

#[test]
fn items_are_put_merged_listed_and_deleted() {
    let sandbox = Sandbox::new();
    sandbox.write("pem.txt", "one\ntwo\n");
    sandbox.ok(&["var", "put", "--local", "app/db", "user=a=b", "pem=@pem.txt", "handle=\\@me"]);
    sandbox.var_put("app/db", "user=shop");
    sandbox.ok(&["var", "put", "--local", "--namespace", "other", "app/db", "user=other"]);

    assert_eq!(
        sandbox.ok(&["var", "get", "--local", "app/db"]).stdout,
        "handle=@me\npem=one\\ntwo\\n\nuser=shop\n"
    );
    assert_eq!(
        sandbox.ok(&["var", "get", "--local", "app/db", "--item", "pem"]).stdout,
        "one\ntwo\n"
    );
    let listed =
        sandbox.ok(&["var", "list", "--local", "--format", "json"]).never_says("shop").json();
    assert_eq!((&listed[0]["Path"], &listed[1]["Namespace"]), (&json!("app/db"), &json!("other")));

    sandbox.ok(&["var", "put", "--local", "--replace", "app/db", "only=1"]);
    assert_eq!(
        sandbox.ok(&["var", "get", "--local", "app/db", "--format", "json"]).json()["Items"],
        json!({"only": "1"})
    );
    sandbox.ok(&["var", "delete", "--local", "app/db"]);
    sandbox.run(&["var", "get", "--local", "app/db"]).exits(3).says("there is no variable app/db");
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("large", &"x".repeat(70_000));
    for (path, item, why) in [
        ("a.b", "k=v", "letters, digits"),
        ("a//b", "k=v", "one slash"),
        ("a", "marker-secret", "item 1 is not KEY=VALUE"),
        ("a", "k=@large", "at most 65536 bytes"),
        ("a", "k=@absent", "cannot read the file"),
        ("trueup/jobs/web", "k=v", "trueup's own records"),
    ] {
        sandbox
            .run(&["var", "put", "--local", path, item])
            .exits(3)
            .says(why)
            .never_says("marker-secret");
    }
    assert_eq!(sandbox.agent_pid(), None);
}

#[test]
fn values_are_not_stored_in_clear_and_a_lost_key_is_not_replaced() {
    let sandbox = Sandbox::new();
    sandbox.var_put("marker-path", "marker-key=marker-value");
    sandbox.ok(&["agent", "stop"]);
    assert!(!sandbox.stored_files_with("marker-path").is_empty());
    assert_eq!(
        [sandbox.stored_files_with("marker-key"), sandbox.stored_files_with("marker-value")]
            .concat()
            .len(),
        0
    );

    let (key, aside) = (sandbox.data_dir.join("cluster.key"), sandbox.path("aside"));
    std::fs::rename(&key, &aside).unwrap();
    sandbox.run(&["var", "put", "--local", "marker-path", "a=b"]).exits(3).says("cluster.key");
    assert!(!key.exists());
    std::fs::rename(&aside, &key).unwrap();
    sandbox.start_agent();
    sandbox.ok(&["var", "get", "--local", "marker-path"]).says("marker-key=marker-value");
}

#[test]
fn a_task_sees_only_its_own_paths() {
    let sandbox = Sandbox::new();
    let own = ["nomad/jobs", "nomad/jobs/web", "nomad/jobs/web/main", "nomad/jobs/web/main/app"];
    for path in own.iter().chain(&["nomad/jobs/web/main/other", "nomad/jobs/webs", "shared"]) {
        sandbox.var_put(path, "k=v");
    }
    let list = r#"{{ range nomadVarList }}{{ . }}={{ (nomadVar .Path).k }} {{ end }}{{ keyOrDefault "shared/k" "-" }}"#;
    sandbox.write_job("web", IDLE, "", &template("local/a", list, ""));
    sandbox.write_job(
        "nosy",
        IDLE,
        "",
        &template("local/a", r#"{{ nomadVar "nomad/jobs/web" }}"#, ""),
    );
    sandbox.write_job(
        "far",
        IDLE,
        "",
        &template("local/a", r#"{{ nomadVar "nomad/jobs@other" }}"#, ""),
    );

    let result = sandbox
        .apply()
        .exits(5)
        .says("cannot read variable nomad/jobs/web: this task may read only");
    result.says("only its own namespace");
    assert_eq!(
        sandbox.task_file("web", "local/a"),
        own.map(|path| format!("{path}=v ")).concat() + "-"
    );
}

#[test]
fn without_consul_keys_come_from_variables() {
    let sandbox = Sandbox::new();
    sandbox.var_put("consul", "top=0");
    sandbox.var_put("consul/app", "db.url=1");
    sandbox.var_put("consul/app", "v1.2/deep=2");
    sandbox.var_put("consul/app/more", "x=3");
    let text = r#"{{ key "top" }}{{ key "/app/db.url" }}{{ key "app/v1.2/deep" }} {{ keyExists "app/no" }} {{ range ls "app" }}{{ .Key }}{{ end }} {{ tree "app" | explode | toJSON }} {{ range $top, $pairs := safeTree "app" | byKey }}{{ $top }}:{{ (index $pairs 0).Key }},{{ end }}"#;
    sandbox.write_job("web", IDLE, "", &template("local/a", text, ""));
    sandbox.apply().exits(0);
    assert_eq!(
        sandbox.task_file("web", "local/a"),
        r#"012 false db.url {"db.url":"1","more":{"x":"3"},"v1.2":{"deep":"2"}} more:x,v1.2:deep,"#
    );
}

#[test]
fn an_identity_is_renewed_and_opens_the_tasks_own_api() {
    let sandbox = Sandbox::new();
    sandbox.var_put("nomad/jobs/web", "k=v");
    let identities = "identity {\nenv = true\nfile = true\n}\nidentity {\nname = \"other\"\naud = [\"a.test\"]\nfile = true\nttl = \"1s\"\n}";
    let service = "service {\nname = \"web\"\nprovider = \"nomad\"\n}";
    sandbox.write_job(
        "web",
        "echo -n $NOMAD_TOKEN > local/token; exec sleep 600",
        service,
        identities,
    );
    sandbox.apply().exits(0);
    let token = sandbox.task_file("web", "secrets/nomad_token");
    assert_eq!(sandbox.task_file("web", "local/token"), token);
    let first = sandbox.task_file("web", "secrets/nomad_other.jwt");
    until("it is renewed", || {
        (sandbox.task_file("web", "secrets/nomad_other.jwt") != first).then_some(())
    });

    let folder = std::fs::File::open(sandbox.task_path("web", "secrets")).unwrap();
    let get = |path: &str, token: &str| {
        let socket = format!("/proc/self/fd/{}/api.sock", std::os::fd::AsRawFd::as_raw_fd(&folder));
        let target = format!("{path} HTTP/1.0\r\nX-Nomad-Token: {token}\r\nX-Rest:");
        let (status, body) =
            exchange(UnixStream::connect(socket).unwrap(), "GET", &target, "").unwrap();
        (status, serde_json::from_str::<Value>(&body).unwrap_or_default())
    };
    assert_eq!(get("/v1/var/nomad/jobs/web", &token).1["Items"]["k"], "v");
    assert_eq!(get("/v1/service/web", &token).1[0]["JobID"], "web");
    assert_eq!(get("/v1/service/web?filter=JobID==%22no%22", &token).1, json!([]));
    assert_eq!(
        [get("/v1/var/shared", &token).0, get("/v1/services", &first).0, get("/v1/jobs", &token).0],
        [403, 403, 404]
    );
}

#[test]
fn a_worker_follows_variables_and_services_without_the_key() {
    let (server, worker) =
        (Sandbox::new(), Sandbox::with_settings("node_class = \"worker\"", "name = \"worker\""));
    let _first =
        server.spawn(&["agent", "--listen", &format!("127.0.0.1:{}", server.ports.first())]);
    let invitation = until("the server invites", || {
        Some(server.run(&["cluster", "invite"])).filter(|it| it.code == 0).map(|it| it.stdout)
    });
    let listen = format!("127.0.0.1:{}", worker.ports.first());
    let _second = worker.spawn(&["agent", "--listen", &listen, "--join", invitation.trim()]);
    until("it has joined", || server.get("/v1/nodes").get(1).map(drop));

    server.var_put("nomad/jobs/web", "colour=red");
    let group = "constraint {\nattribute = \"${node.class}\"\nvalue = \"worker\"\n}\nservice {\nname = \"web\"\n}";
    let text =
        r#"{{ (nomadVar "nomad/jobs/web").colour }} {{ range service "web" }}{{ .Node }}{{ end }}"#;
    server.write_job("web", IDLE, group, &template("local/a", text, "change_mode = \"noop\""));
    server.apply().exits(0);
    server.var_put("nomad/jobs/web", "colour=blue");
    let file = server.task_path("web", "local/a");
    let file = worker.data_dir.join(file.strip_prefix(&server.data_dir).unwrap());
    until("the worker has rendered it", || {
        std::fs::read_to_string(&file).ok().filter(|it| it == "blue worker")
    });
    assert!(!worker.data_dir.join("cluster.key").exists());
    server.ok(&["destroy", "--local", "--yes"]);
    // The worker can be drained only while its server runs.
    drop(worker);
}
