//! Killing the agent, the supervisor and, as far as a test can, the machine.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::Value;
use trueup::testing::{LocalImage, is_alive, signal, until, until_true};

use crate::support::agent::{Agent, AgentOptions, Alloc};
use crate::support::blocks::{
    NO_NETWORK, NO_RESCHEDULE, NO_RESTARTS, QUICK_RESTARTS, container, script_config, shell, task,
};
use crate::support::cpu::allow_heavy_load;
use crate::support::http;
use crate::support::text::{assert_has, numbered};

fn edit_record(agent: &Agent, alloc: &Alloc, edit: impl FnOnce(&mut Value)) {
    let path = agent.path("data/node/allocs").join(alloc.id()).join("t.task/run.json");
    let mut record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut record);
    fs::write(path, record.to_string()).unwrap();
}

/// Kills the agent and all that it runs. The supervisors go first, so that none records an exit.
pub fn kill_everything(agent: &mut Agent) {
    agent.kill();
    let is_supervisor = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "trueup-task\n")
    };
    let (supervisors, tasks): (Vec<_>, Vec<_>) =
        agent.processes().into_iter().partition(is_supervisor);
    for pid in supervisors.into_iter().chain(tasks) {
        agent.kill_process(pid);
        until_true("it is dead", || !is_alive(pid));
    }
}

#[test]
fn a_restarted_agent_adopts_the_same_process_and_really_stops_it() {
    let mut agent =
        Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    agent.service("web", &[&shell("t", "echo $$; exec sleep 600", "")]);
    let alloc = agent.healthy("web");
    let process = agent.first_line(&alloc, "t").parse().unwrap();
    agent.kill();
    agent.start_again();

    let stats = format!("/v1/client/allocation/{}/stats", alloc.id());
    until_true("the task is measured again", || agent.get(&stats)["ResourceUsage"].is_object());
    assert!(is_alive(process));
    agent.stop("web");
    assert_has(agent.ended("web").events("t"), "Killed: Ended by signal 2");
    assert!(!is_alive(process));
    assert_eq!(agent.log(&alloc, "t", "stdout"), format!("{process}\n"));
}

#[test]
fn an_exit_status_and_output_from_while_the_agent_was_away_are_kept() {
    let mut agent = Agent::start();
    let script = format!(
        "until [ -e {} ]; do sleep 0.02; done; seq 100000; exit 7",
        agent.path("go").display()
    );
    agent.submit(
        "job",
        "type = \"batch\"",
        &[NO_RESTARTS, NO_RESCHEDULE, &shell("t", &script, "")],
    );
    agent.running("job");
    agent.kill();
    fs::write(agent.path("go"), "").unwrap();
    until_true("the task has ended", || agent.processes().is_empty());

    agent.start_again();
    let alloc = agent.ended("job");
    assert_eq!(alloc.description(), "task t failed: Exited with code 7");
    assert!(agent.log(&alloc, "t", "stdout") == numbered(100_000));
}

#[test]
fn tasks_start_after_the_binary_on_disk_has_been_replaced() {
    let agent = Agent::start();
    let job = agent.trueup(&[
        "render",
        &agent.write("job", "type = \"batch\"", &[&shell("t", "echo ran", "")]),
    ]);
    fs::remove_file(agent.path("trueup")).unwrap();
    fs::write(agent.path("trueup"), "not a program").unwrap();
    http::text(agent.request("PUT", "/v1/jobs").body(job.stdout)).unwrap();
    assert_eq!(agent.log(&agent.ended("job"), "t", "stdout"), "ran\n");
}

#[test]
fn a_killed_supervisor_is_noticed_and_its_task_does_not_run_twice() {
    let agent = Agent::start();
    agent.service(
        "web",
        &[
            QUICK_RESTARTS,
            &shell(
                "t",
                "echo $PPID $$ $(setsid sleep 600 >&- & echo $!); exec env -i sleep 600",
                "",
            ),
        ],
    );
    let alloc = agent.running("web");
    let pids: Vec<i32> =
        agent.first_line(&alloc, "t").split(' ').map(|pid| pid.parse().unwrap()).collect();
    agent.kill_process(pids[0]);

    let alloc = agent.alloc("web", |it| it.status() == "running" && it.task("t")["Restarts"] == 1);
    assert_has(alloc.events("t"), "its supervisor was killed");
    assert!(!is_alive(pids[1]) && !is_alive(pids[2]));
    agent.stop("web");
    agent.ended("web");
}

#[test]
fn killing_the_process_that_forks_supervisors_harms_no_task_and_no_later_start() {
    let agent = Agent::start();
    agent.service("web", &[&shell("t", "echo $PPID; exec sleep 600", "")]);
    let supervisor = agent.first_line(&agent.running("web"), "t").parse().unwrap();
    let stat = |pid| procfs::process::Process::new(pid).unwrap().stat().unwrap();
    let fork_server = stat(supervisor).ppid;
    assert_eq!(
        (&*stat(fork_server).comm, Some(stat(fork_server).ppid)),
        ("trueup-nursery", agent.pid())
    );
    signal(fork_server, rustix::process::Signal::KILL);
    until_true("it is dead", || !is_alive(fork_server));

    assert_eq!(agent.output("next", &[&shell("t", "echo ran", "")]), "ran\n");
    agent.stop("web");
    assert_has(agent.ended("web").events("t"), "Killed: Ended by signal 2");
}

#[test]
fn a_process_that_was_given_a_tasks_pid_is_never_signalled() {
    let mut agent = Agent::start();
    agent.service("web", &[NO_RESTARTS, NO_RESCHEDULE, &shell("t", "exec sleep 600", "")]);
    let alloc = agent.running("web");
    kill_everything(&mut agent);
    let mut bystander = std::process::Command::new("sleep").arg("120").spawn().unwrap();
    edit_record(&agent, &alloc, |record| {
        for process in ["process", "supervisor"] {
            record[process] = serde_json::json!({"pid": bystander.id(), "start": 1});
        }
    });

    agent.start_again();
    agent.alloc("web", |it| it.events("t").matches("Task started").count() == 2);
    agent.stop("web");
    let events = agent.ended("web").events("t");
    let survived = bystander.try_wait().unwrap().is_none();
    bystander.kill().and(bystander.wait()).unwrap();
    assert!(survived);
    assert_has(events, "Restarting: The task is gone and left no exit status");
}

#[test]
fn after_a_reboot_what_is_wanted_starts_again_and_what_has_ended_does_not() {
    let mut agent = Agent::start();
    let done = agent.batch("once", &[&shell("t", "echo ran", "")]);
    agent.service("web", &[NO_RESTARTS, &shell("t", "echo up; exec sleep 600", "")]);
    let alloc = agent.healthy("web");
    agent.first_line(&alloc, "t");
    kill_everything(&mut agent);
    edit_record(&agent, &alloc, |record| record["boot"] = "an earlier one".into());

    agent.start_again();
    until_true("the service is up again", || agent.log(&alloc, "t", "stdout") == "up\nup\n");
    assert_eq!(agent.log(&done, "t", "stdout"), "ran\n");
}

#[test]
fn a_record_from_a_newer_version_stops_the_agent_and_is_left_alone() {
    let mut agent = Agent::start();
    let alloc = agent.batch("job", &[&shell("t", "true", "")]);
    agent.kill();
    edit_record(&agent, &alloc, |record| record["format"] = 99.into());
    let refusal = agent.trueup(&["agent", "--config", "agent.hcl"]);
    assert_ne!(refusal.code, 0);
    refusal.says("run.json was written by a newer trueup (format 99");
    edit_record(&agent, &alloc, |record| assert_eq!(record["format"], 99));
}

/// `TRUEUP_KILLS=200` makes this a long run, and `TRUEUP_SEED` picks other moments.
fn kill_the_agent_at_random_moments(
    agent: &mut Agent,
    copies: usize,
    task: impl Fn(&str) -> String,
) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (kills, seed) = (number("TRUEUP_KILLS", copies.max(6) as u64), number("TRUEUP_SEED", 1));
    let mut random = fastrand::Rng::with_seed(seed);
    let count = format!("count = {copies}");
    agent.service("steady", &[NO_RESTARTS, &count, &task("echo up; exec sleep 6000")]);
    let steady_is_up = |agent: &Agent| {
        agent.allocs("steady").iter().filter(|it| it.healthy() == Some(true)).count() == copies
    };
    until_true("the service is up", || steady_is_up(agent));

    let check = |agent: &Agent, job: &str| {
        let has_ended = |it: &Alloc| !matches!(it.status(), "pending" | "running");
        let all = until("the batch ends", || {
            Some(agent.allocs(job)).filter(|all| all.len() >= copies && all.iter().all(has_ended))
        });
        assert_eq!(all.len(), copies, "seed {seed}");
        for alloc in all {
            assert_eq!(alloc.description(), "task t failed: Exited with code 9", "seed {seed}");
            assert_eq!(agent.log(&alloc, "t", "stdout"), numbered(8), "seed {seed}");
        }
    };
    let script = "for n in 1 2 3 4 5 6 7 8; do echo $n; sleep 0.02; done; exit 9";
    for round in 0..u64::div_ceil(kills, 3) {
        let job = format!("batch{round}");
        let file = agent.write(
            &job,
            "type = \"batch\"",
            &[NO_RESTARTS, NO_RESCHEDULE, &count, &task(script)],
        );
        http::text(agent.request("PUT", "/v1/jobs").body(agent.trueup(&["render", &file]).stdout))
            .unwrap();
        for _ in 0..3 {
            // This pause chooses the moment; it waits for nothing.
            std::thread::sleep(Duration::from_millis(1 << random.u32(0..10)).mul_f32(random.f32()));
            agent.kill();
            agent.spawn();
            // Some kills should hit an agent that is still starting.
            if random.u8(0..4) > 0 {
                agent.until_it_answers();
            }
        }
        agent.until_it_answers();
        check(agent, &job);
    }

    let steady = agent.allocs("steady");
    let starts = BTreeSet::from_iter(
        steady.iter().map(|alloc| (alloc.status(), agent.log(alloc, "t", "stdout"))),
    );
    assert_eq!(
        (steady.len(), starts),
        (copies, [("running", "up\n".into())].into()),
        "seed {seed}"
    );
    agent.stop("steady");
    until_true("the service has stopped", || {
        agent.allocs("steady").iter().all(|it| it.status() == "complete")
    });
    until_true("nothing is left", || agent.processes().is_empty() && agent.containers().is_empty());
    assert_eq!((agent.mounts(), agent.cgroups()), (vec![], vec![]), "seed {seed}");
}

#[test]
fn killing_the_agent_at_any_moment_loses_doubles_and_leaks_nothing() {
    let _load = allow_heavy_load();
    kill_the_agent_at_random_moments(&mut Agent::start(), 12, |script| shell("t", script, ""));
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn killing_the_agent_at_any_moment_loses_doubles_and_leaks_no_isolated_task() {
        let _load = allow_heavy_load();
        kill_the_agent_at_random_moments(&mut Agent::start(), 6, |script| {
            task("t", "exec", &script_config(script), "")
        });
    }
}

mod docker {
    use super::*;

    #[test]
    #[ignore = "needs docker"]
    fn killing_the_agent_at_any_moment_loses_doubles_and_leaks_no_container() {
        let _load = allow_heavy_load();
        let image = LocalImage::new();
        let task = |script: &str| container("t", &image.0, script, NO_NETWORK, "");
        kill_the_agent_at_random_moments(&mut Agent::start(), 3, task);
    }
}
