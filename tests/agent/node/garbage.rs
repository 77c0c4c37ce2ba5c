//! Garbage collection delays no work, and the server and the node agree on what it has left.

use std::collections::BTreeSet;
use std::fs;

use trueup::testing::{until, until_true};

use crate::support::agent::{Agent, AgentOptions, Alloc};
use crate::support::blocks::{NO_RESCHEDULE, NO_RESTARTS, shell};
use crate::support::http;

fn on_disk(agent: &Agent, folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(agent.path(folder)).unwrap();
    entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

/// Waits until the server lists `count` allocations of the job, and the node has exactly those.
#[track_caller]
fn until_both_keep(agent: &Agent, job: &str, count: usize) -> Vec<Alloc> {
    until("the server and the node agree", || {
        let listed = agent.allocs(job);
        let ids: BTreeSet<_> = listed.iter().map(|it| it.id().to_owned()).collect();
        let agree = ["data/alloc", "data/node/allocs"].iter().all(|it| on_disk(agent, it) == ids);
        (agree && listed.len() == count).then_some(listed)
    })
}

fn periodic(agent: &Agent, script: &str) {
    let header = "type = \"batch\"\n periodic { crons = [\"0 0 1 1 *\"] }";
    let delay = "shutdown_delay = \"1h\"";
    agent.submit("often", header, &[delay, &shell("t", script, delay)]);
}

fn launch(agent: &Agent) {
    http::text(agent.request("PUT", "/v1/job/often/periodic/force")).unwrap();
}

/// If anything waited for even one `shutdown_delay`, this test would take an hour.
#[test]
fn launches_never_wait_for_collection_or_for_the_shutdown_delay_of_the_dead() {
    let agent = Agent::start_with(AgentOptions {
        client: "gc_max_allocs = 3".into(),
        ..AgentOptions::default()
    });
    let ran = agent.path("ran");
    periodic(&agent, &format!("echo $NOMAD_ALLOC_ID | tee -a {}", ran.display()));
    (0..30).for_each(|_| launch(&agent));
    until_true("all have run", || {
        fs::read_to_string(&ran).is_ok_and(|it| it.lines().count() == 30)
    });
    for alloc in until_both_keep(&agent, "often", 3) {
        assert_eq!(agent.log(&alloc, "t", "stdout").trim(), alloc.id());
    }
    assert!(agent.mounts().is_empty());
}

#[test]
fn what_has_ended_goes_by_age_from_the_server_and_the_node() {
    let plugins = "server { job_gc_threshold = \"1s\" }".into();
    let agent = Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() });
    periodic(&agent, &format!("touch {}", agent.path("ran").display()));
    launch(&agent);
    until_true("it has run", || agent.path("ran").exists());
    until_both_keep(&agent, "often", 0);
}

#[test]
fn a_forced_collection_takes_the_failed_allocations_of_a_running_batch_job_from_both() {
    let agent = Agent::start();
    let script = "echo $NOMAD_ALLOC_INDEX; [ $NOMAD_ALLOC_INDEX = 0 ] && exec sleep 600";
    let group = ["count = 3", NO_RESTARTS, NO_RESCHEDULE, &shell("t", script, "")];
    agent.submit("mixed", "type = \"batch\"", &group);
    let failed = until("two have failed", || {
        let failed = agent.allocs("mixed").into_iter().filter(|it| it.status() == "failed");
        Some(Vec::from_iter(failed)).filter(|it| it.len() == 2)
    });
    assert_ne!(agent.log(&failed[0], "t", "stdout"), "");

    agent.trueup(&["gc"]).exits(0);
    let left = until_both_keep(&agent, "mixed", 1);
    assert_eq!(agent.first_line(&left[0], "t"), "0");
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn files_that_cannot_be_deleted_hold_up_nothing_and_go_once_they_can() {
        let client = "gc_max_allocs = 1\n gc_interval = \"100ms\"".into();
        let agent = Agent::start_with(AgentOptions {
            client,
            unprivileged: true,
            ..AgentOptions::default()
        });
        let stuck = agent.batch("first", &[&shell("t", "true", "")]);
        let roots = agent.alloc_path(&stuck, "roots");
        fs::create_dir(&roots).and(fs::write(roots.join("file"), "")).unwrap();

        let second = agent.batch("second", &[&shell("t", "true", "")]);
        agent.batch("third", &[&shell("t", "true", "")]);
        until_true("the second is deleted", || !agent.alloc_path(&second, "").exists());
        fs::remove_dir_all(roots).unwrap();
        until_both_keep(&agent, "third", 1);
    }
}
