//! Log files, and reading them through the API.

use std::fs;

use base64::Engine;
use serde_json::Value;

use crate::support::agent::Agent;
use crate::support::blocks::{QUICK_RESTARTS, shell};
use crate::support::http::{self, RUNTIME};
use crate::support::text::{assert_has, numbered};

#[test]
fn following_loses_and_repeats_nothing_across_rotations_and_restarts_and_ends_with_the_job() {
    let agent = Agent::start();
    let go = agent.path("go");
    let script = format!(
        "until [ -e {} ]; do sleep 0.02; done; [ -e again ] && exec seq 300001 600000; touch again; seq 300000; exit 1",
        go.display()
    );
    let logs = "logs {\n max_files = 9\n max_file_size = 1\n}";
    agent.submit("count", "type = \"batch\"", &[QUICK_RESTARTS, &shell("t", &script, logs)]);
    let alloc = agent.alloc("count", |_| true);
    let route =
        format!("/v1/client/fs/logs/{}?task=t&type=stdout&follow=true&origin=end", alloc.id());
    let reply = RUNTIME.block_on(async { agent.request("GET", &route).send().await }).unwrap();
    fs::write(go, "").unwrap();

    let body = RUNTIME.block_on(reply.text()).unwrap();
    let frames = serde_json::Deserializer::from_str(&body).into_iter::<Value>().map(Result::unwrap);
    let frames: Vec<_> = frames.filter(|frame| frame["Data"].is_string()).collect();
    let decode = |frame: &Value| {
        base64::engine::general_purpose::STANDARD.decode(frame["Data"].as_str().unwrap())
    };
    assert!(frames.iter().flat_map(|frame| decode(frame).unwrap()).eq(numbered(600_000).bytes()));
    assert_eq!(frames.last().unwrap()["File"], "alloc/logs/t.stdout.3");
}

#[test]
fn logs_stay_within_their_limits_and_the_newest_has_a_stable_name() {
    let agent = Agent::start();
    let alloc = agent.batch(
        "chatty",
        &[&shell("t", "seq 900000", "logs {\n max_files = 2\n max_file_size = 1\n}")],
    );
    let folder = agent.alloc_path(&alloc, "alloc/logs");
    let files = fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().metadata().unwrap())
        .filter(fs::Metadata::is_file);
    let sizes: Vec<_> = files.map(|it| it.len()).collect();
    assert!(sizes.len() == 2 && sizes.iter().all(|&size| size <= 1 << 20), "{sizes:?}");
    assert!(fs::read_to_string(folder.join("t.stdout")).unwrap().ends_with("\n900000\n"));
    assert!(numbered(900_000).ends_with(&agent.log(&alloc, "t", "stdout")));

    assert_eq!(agent.output("quiet", &[&shell("t", "seq 900000", "logs { disabled = true }")]), "");
}

#[test]
fn a_request_for_what_is_not_there_is_refused_by_name() {
    let agent = Agent::start();
    let alloc = agent.batch("one", &[&shell("t", "true", "")]);
    for (id, query, expected) in [
        ("nothing", "task=t&type=stdout", "404 Not Found: Unknown allocation \"nothing\""),
        (alloc.id(), "task=../x&type=stdout", "400 Bad Request: unknown task name \"../x\""),
        (alloc.id(), "task=t&type=stdin", "expected `stdout` or `stderr`"),
    ] {
        assert_has(
            http::text(agent.request("GET", &format!("/v1/client/fs/logs/{id}?{query}")))
                .unwrap_err(),
            expected,
        );
    }
}
