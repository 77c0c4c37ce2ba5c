//! A command never waits in silence, or for ever, for a target that does not answer.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use trueup::testing::jobs::service;
use trueup::testing::{Sandbox, is_alive, signal, until_true};

fn with_agent() -> (Sandbox, i32) {
    let sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    sandbox.start_agent();
    let pid = sandbox.agent_pid().unwrap();
    (sandbox, pid)
}

#[test]
fn a_frozen_agent_is_waited_for_aloud_until_it_answers_or_the_timeout_ends() {
    let (sandbox, pid) = with_agent();
    signal(pid, Signal::STOP);
    let status = sandbox.spawn(&["status", "--local"]);
    let apply = sandbox.run(&["apply", "--local", "--timeout", "1s"]);
    status.until_it_says("to answer; gives up in 2");
    signal(pid, Signal::CONT);

    apply.exits(7).says("to answer; gives up in").says("did not answer in time");
    status.finish().exits(0);
}

#[test]
fn an_agent_without_its_socket_is_named_with_the_way_out() {
    let (sandbox, pid) = with_agent();
    std::fs::remove_file(sandbox.data_dir.join("agent.sock")).unwrap();
    let commands =
        [&["apply", "--local", "--timeout", "1s"][..], &["agent", "stop", "--timeout", "1s"]];
    let results = commands.map(|args| sandbox.spawn(args)).map(|command| command.finish());
    signal(pid, Signal::TERM);
    until_true("the agent is gone", || !is_alive(pid));
    for result in results {
        result
            .exits(7)
            .says(&format!("waiting for the agent, process {pid}, to answer"))
            .says(&format!("`kill {pid}`"));
    }
}

#[test]
fn a_remote_target_that_freezes_after_its_first_answer_is_waited_for_aloud() {
    let mut sandbox = Sandbox::new();
    sandbox.put(service("web", "1"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    sandbox.set_env("NOMAD_ADDR", &address);
    let apply = sandbox.spawn(&["apply", "--timeout", "1s"]);
    let (mut first, _) = listener.accept().unwrap();
    BufReader::new(&first).lines().find(|line| line.as_ref().unwrap().is_empty());
    first.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n").unwrap();

    let result = apply.finish().exits(7).says("did not answer in time");
    assert_eq!(result.stderr.matches("to answer; gives up in").count(), 1, "{}", result.stderr);
}
