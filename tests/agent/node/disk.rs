//! An allocation's files: releasing them when a task ends, deleting them later, and full disks.

use std::fs;

use trueup::testing::{is_alive, until_true};

use crate::support::agent::{Agent, AgentOptions};
use crate::support::blocks::{QUICK_RESTARTS, shell};
use crate::support::http;
use crate::support::text::assert_has;

fn collect_garbage(agent: &Agent) {
    http::text(agent.request("PUT", "/v1/system/gc")).unwrap();
}

#[test]
fn files_go_once_the_server_has_dropped_the_allocation_and_no_others() {
    let agent = Agent::start_with(AgentOptions { unprivileged: true, ..AgentOptions::default() });
    let foreign = agent.path("data/alloc/5e0c4b57-0000-4000-8000-000000000000");
    fs::create_dir(&foreign).unwrap();
    fs::write(agent.path("precious"), "").unwrap();
    let script = format!(
        "echo s >secrets/key; mkdir -p ro/in; chmod -R 500 ro; ln -s {} link",
        agent.path("").display()
    );
    let done = agent.batch("done", &[&shell("t", &script, "")]);
    agent.service("web", &[&shell("t", "exec sleep 600", "")]);
    let live = agent.running("web");
    assert!(
        agent.alloc_path(&done, "t/ro").exists()
            && !agent.alloc_path(&done, "t/secrets/key").exists()
    );

    collect_garbage(&agent);
    until_true("its records are gone", || !agent.path("data/node/allocs").join(done.id()).exists());
    assert!(!agent.alloc_path(&done, "").exists());
    assert!(
        foreign.exists()
            && agent.path("precious").exists()
            && agent.alloc_path(&live, "t").exists()
    );
}

#[test]
fn a_purged_job_is_stopped_before_its_files_go() {
    let agent = Agent::start();
    let script = format!(
        "trap 'ls local >{}; exit' INT; touch local/f; echo up; while :; do sleep 0.02; done",
        agent.path("saw").display()
    );
    agent.service("web", &[&shell("t", &script, "")]);
    let alloc = agent.running("web");
    agent.first_line(&alloc, "t");
    http::text(agent.request("DELETE", "/v1/job/web?purge=true")).unwrap();
    until_true("its files are gone", || {
        collect_garbage(&agent);
        !agent.alloc_path(&alloc, "").exists()
    });
    assert_eq!(fs::read_to_string(agent.path("saw")).unwrap(), "f\n");
}

mod root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn mounts_are_released_when_the_task_ends_and_what_it_mounted_is_not_deleted() {
        let agent = Agent::start();
        fs::create_dir(agent.path("precious"))
            .and(fs::write(agent.path("precious/file"), ""))
            .unwrap();
        let script = format!(
            "mountpoint secrets && mount --bind {} local",
            agent.path("precious").display()
        );
        let alloc = agent.batch("mounter", &[&shell("t", &script, "")]);
        assert_eq!(agent.mounts(), [agent.alloc_path(&alloc, "t/local")]);

        collect_garbage(&agent);
        until_true("its files are gone", || !agent.alloc_path(&alloc, "").exists());
        assert!(agent.path("precious/file").exists());
    }

    fn pressure_collects_what_has_ended(disk: &'static str, threshold: &str, script: &str) {
        let client = format!("gc_interval = \"100ms\"\n {threshold}");
        let agent = Agent::start_with(AgentOptions {
            client,
            disk: Some(("data/alloc", disk)),
            ..AgentOptions::default()
        });
        let small = agent.batch("small", &[&shell("t", "true", "")]);
        agent.service("hog", &[&shell("t", &format!("{script}; exec sleep 600"), "")]);
        let hog = agent.running("hog");
        until_true("the ended one is collected", || !agent.alloc_path(&small, "").exists());
        assert!(agent.allocs("small").is_empty() && agent.alloc_path(&hog, "t").exists());
    }

    #[test]
    #[ignore = "needs root"]
    fn disk_pressure_collects_ended_allocations() {
        pressure_collects_what_has_ended(
            "size=1g",
            "gc_disk_usage_threshold = 1",
            "fallocate -l 15m big",
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn inode_pressure_collects_ended_allocations() {
        pressure_collects_what_has_ended(
            "size=1g,nr_inodes=200",
            "gc_inode_usage_threshold = 50",
            "touch $(seq 120)",
        );
    }

    #[test]
    #[ignore = "needs root"]
    fn a_full_data_folder_refuses_changes_clearly_keeps_the_state_whole_and_clears() {
        let agent = Agent::start_with(AgentOptions {
            disk: Some(("data", "size=32m")),
            ..AgentOptions::default()
        });
        let sleeper =
            shell("t", "echo $$; exec sleep 600", "logs {\n max_files = 1\n max_file_size = 1\n}");
        let group = ["ephemeral_disk { size = 10 }", &sleeper];
        agent.service("old", &group);
        let old = agent.healthy("old");
        let process = agent.first_line(&old, "t").parse().unwrap();
        assert!(fs::write(agent.path("data/filler"), vec![0; 32 << 20]).is_err());

        let keys = ["a", "b", "c", "d"].map(|key| format!("{key} = {:?}", "x".repeat(100_000)));
        let large = format!("meta {{\n{}\n}}", keys.join("\n"));
        let file = agent.write(
            "large",
            &format!("type = \"batch\"\n parameterized {{}}\n{large}"),
            &group,
        );
        let refused =
            agent.trueup(&["apply", "--local", "--detach", &file]).says("No space left on device");
        assert_ne!(refused.code, 0);

        fs::remove_file(agent.path("data/filler")).unwrap();
        let file = agent.write("new", "update { min_healthy_time = \"0s\" }", &group);
        until_true("changes are taken again", || {
            agent.trueup(&["apply", "--local", &file]).code == 0
        });
        assert!(is_alive(process));
        assert_eq!(agent.running("old").id(), old.id());
    }

    #[test]
    #[ignore = "needs root"]
    fn a_full_disk_blocks_no_task_names_itself_and_clears() {
        let agent = Agent::start_with(AgentOptions {
            disk: Some(("data/alloc", "size=1g,nr_inodes=100")),
            ..AgentOptions::default()
        });
        let [full, freed, printed] =
            ["full", "freed", "printed"].map(|name| agent.path(name).display().to_string());
        let wait = |file| format!("until [ -e {file} ]; do sleep 0.02; done");
        let script = format!(
            "{}; seq 200000; touch {printed}; {}; echo back; exec sleep 600",
            wait(&full),
            wait(&freed)
        );
        agent.service("chatty", &[&shell("t", &script, "")]);
        let chatty = agent.running("chatty");
        let filler = agent.path("data/alloc/filler");
        fs::create_dir(&filler).unwrap();
        assert!((0..100).any(|number| fs::write(filler.join(number.to_string()), "").is_err()));

        fs::write(full, "").unwrap();
        until_true("the task has got rid of its output", || agent.path("printed").exists());
        agent.service("late", &[QUICK_RESTARTS, &shell("t", "exec sleep 600", "")]);
        agent.alloc("late", |it| it.description().contains("No space left on device"));

        fs::remove_dir_all(filler).and(fs::write(freed, "")).unwrap();
        agent.healthy("late");
        until_true("the log goes on", || agent.log(&chatty, "t", "stdout").ends_with("back\n"));
        assert_has(
            agent.log(&chatty, "t", "stdout"),
            "bytes of this log were dropped: No space left",
        );
    }
}
