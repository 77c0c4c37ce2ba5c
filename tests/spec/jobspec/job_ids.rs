//! A job's ID is refused unless the API's paths can carry it.

use serde_json::json;
use trueup::testing::Sandbox;

use crate::support::repository::job;

#[test]
fn an_id_that_could_not_be_stopped_is_refused_by_the_client_and_the_agent() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nomad", &job("a"));
    let mut request = sandbox.ok(&["render", "a.nomad"]).json();
    sandbox.start_agent();
    for id in [".", "..", "a/summary", "a/periodic/force", "/tag"] {
        sandbox.write("a.nomad", &job(id));
        sandbox.run(&["validate"]).exits(3).says("`id` cannot").says("--> a.nomad:1");
        request["Job"]["ID"] = json!(id);
        let (status, reply) = sandbox.try_api("PUT", "/v1/jobs", &request.to_string()).unwrap();
        assert!(status != 200 && reply.contains("`id` cannot"), "{id}: {reply}");
    }
}

#[test]
fn other_odd_ids_are_applied_and_removed() {
    let sandbox = Sandbox::new();
    let ids = ["...", "a/../b", "/", "a?b#c", "a%2Fb", "summary", "a/summary/b"];
    for (index, id) in ids.iter().enumerate() {
        sandbox.write(&format!("{index}.nomad"), &job(id));
    }
    let stopped = || {
        let jobs = sandbox.get("/v1/jobs");
        jobs.as_array().unwrap().iter().map(|it| it["Stop"] == true).collect::<Vec<_>>()
    };
    sandbox.ok(&["apply"]);
    assert_eq!(stopped(), ids.map(|_| false));
    sandbox.ok(&["destroy", "--yes"]);
    assert!(!stopped().contains(&false));
}
