//! The embedded agent's HTTP API, as any client sees it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use trueup::testing::{WAIT_TIMEOUT, until};

use crate::support::target::Target;

/// Sends a request, and returns the status, the headers and the stream of the body.
fn open(target: &Target, head: &str) -> (u16, String, BufReader<UnixStream>) {
    let mut reply = send(target, head);
    let (status, headers) = read_head(&mut reply);
    (status, headers, reply)
}

fn send(target: &Target, head: &str) -> BufReader<UnixStream> {
    let mut stream = UnixStream::connect(target.data_dir.join("agent.sock")).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let (first, more) = head.split_once('\n').unwrap_or((head, "Accept: */*"));
    write!(stream, "{first} HTTP/1.0\r\n{more}\r\n\r\n").unwrap();
    BufReader::new(stream)
}

fn read_head(reply: &mut BufReader<UnixStream>) -> (u16, String) {
    let lines = reply.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let headers = lines.collect::<Vec<_>>().join("\n");
    (headers[9..12].parse().unwrap(), headers)
}

fn header<'a>(headers: &'a str, name: &str) -> Option<&'a str> {
    headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

fn ids(list: impl Read) -> Vec<String> {
    let list: Vec<Value> = serde_json::from_reader(list).unwrap();
    list.iter().map(|it| it["ID"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn listings_take_prefixes_filters_and_pages() {
    let target = Target::embedded();
    for (name, team) in [("a1", "red"), ("a2", "blue"), ("a3", "red"), ("a4", "red"), ("b1", "red")]
    {
        target.register_by_hand(
            &target
                .service(name, "")
                .group("count = 0")
                .head(&format!("meta {{\n team = {team:?}\n}}")),
        );
    }
    let query = "GET /v1/jobs?prefix=a&per_page=2&filter=Meta.team+%3D%3D+red";
    let (_, headers, body) = open(&target, query);
    assert_eq!(ids(body), ["a1", "a3"]);
    let token = header(&headers, "x-nomad-nexttoken").unwrap();
    let (_, headers, body) = open(&target, &format!("{query}&next_token={token}"));
    assert_eq!((ids(body), header(&headers, "x-nomad-nexttoken")), (vec!["a4".to_owned()], None));
    assert_eq!(target.get("/v1/jobs?namespace=other"), json!([]));
    assert_eq!(target.get("/v1/jobs?meta=true")[1]["Meta"], json!({"team": "blue"}));
}

#[test]
fn a_blocking_query_returns_on_a_change_or_at_its_time() {
    let target = Target::embedded();
    let (status, headers, _) = open(&target, "GET /v1/job/late");
    let index = header(&headers, "x-nomad-index").unwrap();
    let (_, unchanged, _) = open(&target, &format!("GET /v1/job/late?index={index}&wait=50ms"));
    assert_eq!((status, header(&unchanged, "x-nomad-index")), (404, Some(index)));

    let mut waiting = send(&target, &format!("GET /v1/job/late?index={index}&wait=10m"));
    target.register_by_hand(&target.service("late", "").group("count = 0"));
    assert_eq!(read_head(&mut waiting).0, 200);
}

fn put_variable(target: &Target, path: &str, value: &str) {
    target.api("PUT", &format!("/v1/var/{path}"), &json!({"Items": {"a": value}}));
}

#[test]
fn a_blocking_query_for_a_variable_waits_through_other_writes() {
    let target = Target::embedded();
    put_variable(&target, "app/db", "first");
    let (_, headers, _) = open(&target, "GET /v1/var/app/db");
    let index = header(&headers, "x-nomad-index").unwrap();
    let mut waiting = send(&target, &format!("GET /v1/var/app/db?index={index}&wait=10m"));
    put_variable(&target, "app/other", "first");
    put_variable(&target, "app/db", "second");
    read_head(&mut waiting);
    assert_eq!(serde_json::from_reader::<_, Value>(waiting).unwrap()["Items"]["a"], "second");
}

#[test]
fn a_listing_of_changes_has_a_checksum_that_shows_a_deletion() {
    let target = Target::embedded();
    let register = |name| target.register_by_hand(&target.service(name, "").group("count = 0"));
    let list = |after: &str| {
        let (_, headers, body) =
            open(&target, &format!("GET /v1/jobs?namespace=*&changed_after={after}"));
        let value = |name| header(&headers, name).unwrap().to_owned();
        (ids(body), value("x-nomad-index"), value("x-trueup-checksum"))
    };
    register("old");
    until("the scheduler has seen the job", || {
        (target.get("/v1/job/old/evaluations")[0]["Status"] == "complete").then_some(())
    });
    let (all, index, _) = list("0");
    register("new");
    assert_eq!((all, list(&index).0), (vec!["old".to_owned()], vec!["new".to_owned()]));
    until("the scheduler has seen the job", || {
        (target.get("/v1/job/new/evaluations")[0]["Status"] == "complete").then_some(())
    });
    let (_, index, checksum) = list("0");
    target.api("DELETE", "/v1/job/old?purge=true", &Value::Null);
    let (changed, _, after_deletion) = list(&index);
    assert!(changed.is_empty() && after_deletion != checksum, "{changed:?}");
}

#[test]
fn several_jobs_are_read_in_one_request() {
    let target = Target::embedded();
    target.register_by_hand(&target.service("web", "").group("count = 0"));
    let ask = |ids: &[String]| {
        let keys = Vec::from_iter(ids.iter().map(|id| json!({"namespace": "default", "id": id})));
        target.try_api("PUT", "/v1/trueup/job-views", &json!(keys).to_string()).unwrap()
    };
    let views: Value = serde_json::from_str(&ask(&["lost".into(), "web".into()]).1).unwrap();
    assert_eq!((&views[0]["Job"], &views[1]["Job"]["ID"]), (&Value::Null, &json!("web")));
    for ids in [vec!["web".to_owned(); 2], Vec::from_iter((0..101).map(|it| it.to_string()))] {
        let (status, text) = ask(&ids);
        assert!(status == 400 && text.contains("at most 100 jobs"), "{status} {text}");
    }
}

#[test]
fn an_event_stream_past_the_limit_is_refused_until_another_closes() {
    let target = Target::embedded();
    let subscribe = || open(&target, "GET /v1/event/stream");
    let mut streams = Vec::from_iter((0..128).map(|_| subscribe()));
    assert!(streams.iter().all(|it| it.0 == 200));
    let (status, _, body) = subscribe();
    let text = std::io::read_to_string(body).unwrap();
    assert!(status == 429 && text.contains("128 event streams"), "{status} {text}");
    streams.pop();
    until("there is room again", || (subscribe().0 == 200).then_some(()));
}

#[test]
fn a_line_of_the_event_stream_that_is_sent_in_pieces_is_whole() {
    let target = Target::embedded();
    let padding = format!("meta {{\n a = \"{}\"\n}}", "x".repeat(30_000));
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for name in names {
        target.register_by_hand(&target.service(name, "").group("count = 0").head(&padding));
    }
    let (_, _, body) = open(&target, "GET /v1/event/stream?topic=Job&index=1");
    let lines = body.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let events = lines.flat_map(|line| line["Events"].as_array().cloned().unwrap_or_default());
    let told = events.take(names.len()).map(|it| it["Payload"]["Job"]["ID"].clone());
    assert_eq!(Vec::from_iter(told), names);
}

#[test]
fn the_event_stream_tells_of_what_was_asked_for() {
    let target = Target::embedded();
    let (_, _, body) =
        open(&target, "GET /v1/event/stream?topic=Job:web&topic=Deployment:web&topic=Service:site");
    let mut lines = body.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(lines.next(), Some(json!({})));
    let mut events = lines.flat_map(|line| line["Events"].as_array().cloned().unwrap_or_default());
    let mut seen = Vec::new();
    let mut wait_for = |test: &dyn Fn(&Value) -> bool| {
        until("the event comes", || {
            events.next().inspect(|event| seen.push(event.clone())).filter(test)
        })
    };
    target.put(&target.service("other", "up"));
    target
        .apply(
            &target
                .service("web", "up")
                .group("service {\n name = \"site\"\n provider = \"nomad\"\n}"),
        )
        .exits(0);
    wait_for(&|event| event["Payload"]["Deployment"]["Status"] == "successful");
    target.api("DELETE", "/v1/job/web", &Value::Null);
    wait_for(&|event| event["Type"] == "ServiceDeregistration");
    seen.retain(|event| event["Topic"] != "Deployment" || event["FilterKeys"] != json!(["web"]));
    let kinds: Vec<_> = seen.iter().map(|event| &event["Type"]).collect();
    assert_eq!(
        kinds,
        ["JobRegistered", "ServiceRegistration", "JobDeregistered", "ServiceDeregistration"]
    );
    assert_eq!(seen[0]["Payload"]["Job"]["ID"], "web");
}

#[test]
fn the_parse_route_takes_variables_and_reads_no_files() {
    let target = Target::embedded();
    target.write("private.txt", "marker");
    let parse = |value: &str| {
        let job = target.service("parsed", "").head(&format!("meta {{\n a = {value}\n}}"));
        let text = format!("variable \"word\" {{}}\n{}", job.text());
        let body = json!({"JobHCL": text, "Variables": "word = \"given\"", "Canonicalize": true});
        target.try_api("POST", "/v1/jobs/parse", &body.to_string()).unwrap()
    };
    let job: Value = serde_json::from_str(&parse("var.word").1).unwrap();
    assert_eq!((&job["Meta"]["a"], &job["Priority"]), (&json!("given"), &json!(50)));
    let (file, folder) = (target.repo.join("private.txt"), &target.repo);
    for call in [
        format!("file({file:?})"),
        format!("try(filebase64({file:?}), \"\")"),
        format!("fileexists({file:?})"),
        format!("join(\"\", fileset({folder:?}, \"*\"))"),
    ] {
        let (status, text) = parse(&call);
        assert!(status == 400 && text.contains("reads no files"), "{call}: {status} {text}");
    }
}

#[test]
fn a_bad_request_gets_a_clear_4xx_and_harms_nothing() {
    let target = Target::embedded();
    let job =
        target.api("POST", "/v1/jobs/parse", &json!({"JobHCL": target.service("good", "").text()}));
    let (good, deep) = (json!({"Job": job}).to_string(), "[".repeat(10_000));
    let large = json!({"JobHCL": "#".repeat(5 << 20)}).to_string();
    for (method, path, body, status, says) in [
        ("GET", "/v1/plugins", "", 404, "has no route GET /v1/plugins"),
        ("DELETE", "/v1/jobs", "", 405, "does not take DELETE"),
        ("PUT", "/v1/jobs", "{", 400, "EOF"),
        ("PUT", "/v1/jobs", &deep, 400, "recursion limit"),
        ("PUT", "/v1/jobs", "{}", 400, "Job must be specified"),
        ("PUT", "/v1/jobs", r#"{"Job": {"ID": 7}}"#, 400, "expected a string"),
        ("PUT", "/v1/jobs", r#"{"Job": {"ID": "empty"}}"#, 400, "group"),
        ("PUT", "/v1/job/other", &good, 400, "the route names the job \"other\""),
        ("PUT", "/v1/jobs?namespace=*", &good, 400, "namespace"),
        ("PUT", "/v1/jobs/parse", r#"{"JobHCL": "job {"}"#, 400, "JobHCL:1"),
        ("PUT", "/v1/jobs/parse", &large, 413, "4 MiB"),
        ("GET", "/v1/jobs?index=soon", "", 400, "index"),
        ("GET", "/v1/jobs?index=1&wait=5", "", 400, "not a duration"),
        ("GET", "/v1/jobs?filter=ID+is", "", 400, "expected `empty`"),
        ("GET", "/v1/jobs?region=south", "", 400, "No path to region"),
        ("GET", "/v1/event/stream?topic=Weather", "", 400, "no topic"),
        ("PUT", "/v1/job/none/scale", "{}", 404, "job not found"),
        ("DELETE", "/v1/job/good?no_shutdown_delay=true", "", 400, "does not support"),
    ] {
        let answer = target.try_api(method, path, body).unwrap();
        assert!(answer.0 == status && answer.1.contains(says), "{method} {path}: {answer:?}");
    }
    assert_eq!(open(&target, "PUT /v1/jobs\nContent-Length: 70000000").0, 413);
    assert_eq!(target.get("/v1/jobs?namespace=*"), json!([]));
    target.api("PUT", "/v1/job/good", &json!({"Job": job}));
}

#[test]
fn only_plain_files_inside_an_allocation_are_read() {
    let target = Target::embedded();
    target.write("outside.txt", "marker");
    let script = format!(
        "echo 0123456789 >local/data; echo marker >secrets/key; mkfifo local/pipe; ln -s {:?} local/folder; \
         ln -s ../secrets/key local/link; echo ready >>$NOTES; exec sleep 600",
        target.repo
    );
    target.apply(&target.service("files", "").script(&script)).exits(0);
    until("the files are there", || target.notes().pop());
    let alloc = &target.allocs("files", "running")[0];
    let get = |verb: &str, query: &str| {
        target.try_api("GET", &format!("/v1/client/fs/{verb}/{alloc}?path={query}"), "").unwrap()
    };
    assert_eq!(get("readat", "main/local/data&offset=2&limit=3"), (200, "234".to_owned()));
    for (verb, path, status) in [
        ("cat", "main/secrets/key", 403),
        ("cat", "alloc/../main/./secrets/key", 403),
        ("ls", "main/secrets", 403),
        ("ls", "..", 403),
        ("cat", "main/local/link", 400),
        ("cat", "main/local/folder/outside.txt", 400),
        ("ls", "main/local/folder", 400),
        ("cat", "main/local/pipe", 400),
        ("cat", "main/local/none", 404),
    ] {
        assert_eq!(get(verb, path).0, status, "{verb} {path}");
    }
}

#[test]
fn the_latest_job_deletion_compares_with_the_index_of_a_variable() {
    let sandbox = trueup::testing::Sandbox::new();
    sandbox.put(trueup::testing::jobs::batch("once", "true"));
    sandbox.ok(&["apply", "--local"]);
    let latest = || sandbox.get("/v1/trueup/latest-job-deletion").as_u64().unwrap();
    let write = || {
        let written = sandbox.api("PUT", "/v1/var/a", &serde_json::json!({"Items": {"a": "b"}}));
        written["ModifyIndex"].as_u64().unwrap()
    };
    assert_eq!(latest(), 0);
    let before = write();
    sandbox.api("DELETE", "/v1/job/once?purge=true", &serde_json::Value::Null);
    let after = write();
    assert!((before + 1..after).contains(&latest()));
}
