//! The lifecycle of a group's tasks: hooks, the leader, shutdown delays, sticky data and child
//! jobs.

use std::fs;

use serde_json::json;
use trueup::testing::{PortRange, is_alive, until, until_true};

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{HTTP_PORT, NO_RESTARTS, shell};
use crate::support::http;
use crate::support::text::assert_has;

fn hook(hook: &str, sidecar: bool) -> String {
    format!("lifecycle {{\n hook = {hook:?}\n sidecar = {sidecar}\n}}")
}

#[test]
fn hooks_run_around_the_main_task_and_the_leader_ends_the_rest() {
    let agent = Agent::start();
    let note = |word: &str| format!("echo {word} >>$NOMAD_ALLOC_DIR/data/order");
    let wait_for =
        |name: &str| format!("until [ -e $NOMAD_ALLOC_DIR/{name} ]; do sleep 0.02; done");
    let serve = |word: &str| {
        format!(
            "trap '{}; exit' INT; touch $NOMAD_ALLOC_DIR/{word}; while :; do sleep 0.02; done",
            note(word)
        )
    };
    let alloc = agent.batch(
        "hooks",
        &[
            &shell("init", &note("prestart"), &hook("prestart", false)),
            &shell("proxy", &serve("sidecar"), &hook("prestart", true)),
            &shell(
                "boss",
                &[wait_for("sidecar"), wait_for("worker"), wait_for("after"), note("leader")]
                    .join(";"),
                "leader = true",
            ),
            &shell("helper", &serve("worker"), ""),
            &shell(
                "after",
                &format!("{}; touch $NOMAD_ALLOC_DIR/after", note("poststart")),
                &hook("poststart", false),
            ),
            &shell("tidy", &note("poststop"), &hook("poststop", false)),
        ],
    );
    assert_eq!(alloc.status(), "complete");
    let order = fs::read_to_string(agent.alloc_path(&alloc, "alloc/data/order")).unwrap();
    assert_eq!(order, "prestart\npoststart\nleader\nworker\nsidecar\npoststop\n");
}

#[test]
fn a_dead_task_gets_no_shutdown_delay_and_no_signal() {
    let agent = Agent::start();
    let delay = "shutdown_delay = \"1h\"";
    assert_eq!(agent.batch("done", &[delay, &shell("t", "true", delay)]).status(), "complete");

    let restart = "restart {\n delay = \"1h\"\n interval = \"9h\"\n}";
    agent.service("crashed", &[delay, restart, &shell("t", "exit 1", delay)]);
    agent.alloc("crashed", |it| it.description().contains("waiting to restart"));
    agent.stop("crashed");
    let events = agent.ended("crashed").events("t");
    assert!(!events.contains("shutdown delay") && !events.contains("Killing"), "{events}");
}

#[test]
fn a_replacement_waits_until_the_port_that_it_takes_over_is_free() {
    let ports = PortRange::reserve();
    let port = ports.first();
    let client = format!("min_dynamic_port = {port}\n max_dynamic_port = {port}");
    let agent = Agent::start_with(AgentOptions { client, ..AgentOptions::default() });
    let version =
        |name| shell("t", &format!("echo $$; exec sleep 600 # {name}"), "shutdown_delay = \"1h\"");
    agent.service("web", &[HTTP_PORT, &version("one")]);
    let old = agent.healthy("web");
    let process = agent.first_line(&old, "t").parse().unwrap();

    agent.service("web", &[HTTP_PORT, &version("two")]);
    until_true("the old one is in its delay", || {
        agent.allocs("web")[0].description().contains("shutdown_delay")
    });
    assert!(is_alive(process));
    assert!(agent.allocs("web")[1..].iter().all(|new| new.status() == "pending"));
    agent.kill_process(process);
    let new = agent.alloc("web", |it| it.id() != old.id() && it.status() == "running");
    assert_eq!(agent.port(&new), port);
}

#[test]
fn sticky_data_goes_to_the_replacement() {
    let agent = Agent::start();
    let mut last = String::new();
    for (version, expected) in [("1", "1 1"), ("2", "12 12"), ("3", "123 123")] {
        let script = format!(
            "printf {version} | tee -a local/f >>../alloc/data/f; echo $(cat local/f) $(cat ../alloc/data/f); exec sleep 600"
        );
        agent.service("db", &["ephemeral_disk { sticky = true }", &shell("t", &script, "")]);
        let alloc = agent.alloc("db", |it| it.id() != last && it.healthy().is_some());
        assert_eq!(agent.first_line(&alloc, "t"), expected);
        last = alloc.id().to_owned();
    }
}

#[test]
fn a_restart_in_place_keeps_the_allocation() {
    let agent = Agent::start();
    agent.service("web", &[NO_RESTARTS, &shell("t", "echo up; exec sleep 600", "")]);
    let alloc = agent.healthy("web");
    agent.first_line(&alloc, "t");
    http::text(
        agent.request("PUT", &format!("/v1/client/allocation/{}/restart", alloc.id())).body("{}"),
    )
    .unwrap();
    until_true("it has started twice", || agent.log(&alloc, "t", "stdout") == "up\nup\n");
    assert_eq!(agent.allocs("web").len(), 1);
}

#[test]
fn a_batch_that_overruns_is_ended_as_a_failure() {
    let agent = Agent::start();
    let alloc =
        agent.batch("slow", &["max_run_duration = \"200ms\"", &shell("t", "exec sleep 600", "")]);
    assert_eq!(alloc.status(), "failed");
    assert_has(alloc.description(), "max_run_duration, 200ms");
}

#[test]
fn a_dispatched_child_gets_its_payload_its_meta_and_its_parents_id() {
    let agent = Agent::start();
    let header = "type = \"batch\"\n parameterized {\n payload = \"required\"\n meta_required = [\"who\"]\n}";
    let script = "cat local/in/put; echo \" $NOMAD_META_who $NOMAD_JOB_PARENT_ID\"";
    agent.submit("greet", header, &[&shell("t", script, "dispatch_payload { file = \"in/put\" }")]);
    let request = json!({"Payload": "aGVsbG8=", "Meta": {"who": "you"}});
    http::text(agent.request("PUT", "/v1/job/greet/dispatch").json(&request)).unwrap();
    assert_eq!(agent.log(&agent.ended("greet"), "t", "stdout"), "hello you greet\n");
}

#[test]
fn a_failed_allocation_is_rescheduled_with_its_sticky_data() {
    let agent = Agent::start();
    let policy =
        "reschedule {\n attempts = 1\n interval = \"1h\"\n delay = \"5s\"\n unlimited = false\n}";
    let task = shell("t", "echo try >>local/f; wc -l <local/f; exit 1", "");
    let group = [NO_RESTARTS, policy, "ephemeral_disk { sticky = true }", &task];
    agent.submit("job", "type = \"batch\"", &group);
    let second = until("the second has failed", || {
        agent.allocs("job").into_iter().nth(1).filter(|it| it.status() == "failed")
    });
    assert_eq!(agent.log(&second, "t", "stdout"), "2\n");
}

#[test]
fn a_running_task_gets_its_signal_only_after_both_shutdown_delays() {
    let (agent, delay) = (Agent::start(), "shutdown_delay = \"300ms\"");
    agent.service("web", &[delay, &shell("t", "exec sleep 600", delay)]);
    agent.running("web");
    agent.stop("web");
    let alloc = agent.ended("web");
    let events = alloc.task("t")["Events"].as_array().unwrap();
    let time =
        |kind| events.iter().find(|it| it["Type"] == kind).unwrap()["Time"].as_i64().unwrap();
    assert!(time("Killing") - time("Waiting for shutdown delay") >= 600_000_000, "{events:?}");
}
