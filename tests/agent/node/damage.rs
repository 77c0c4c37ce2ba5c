//! Files of the node that are lost or damaged, and what a power cut leaves of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trueup::testing::{is_alive, until, until_true};

use super::supervise::kill_everything;
use crate::support::agent::{Agent, Alloc};
use crate::support::blocks::{NO_RESTARTS, QUICK_RESTARTS, shell};
use crate::support::tasks::template;
use crate::support::text::assert_has;
use crate::support::web_server::WebServer;

const STICKY: &str = "ephemeral_disk { sticky = true }";

fn records(agent: &Agent, alloc: &Alloc) -> PathBuf {
    agent.path("data/node/allocs").join(alloc.id())
}

#[track_caller]
fn refuses_because_of(agent: &Agent, file: &Path) {
    let refusal = agent.trueup(&["agent", "--config", "agent.hcl"]);
    assert_ne!(refusal.code, 0);
    refusal.says(file.to_str().unwrap()).says("trueup agent repair");
}

fn unmount_secrets(agent: &Agent) {
    for mounted in agent.mounts() {
        rustix::mount::unmount(&mounted, rustix::mount::UnmountFlags::DETACH).unwrap();
    }
}

/// Leaves things as a reboot would: nothing runs or is mounted, and the records name another boot.
fn reboot(agent: &mut Agent, alloc: &Alloc) {
    kill_everything(agent);
    unmount_secrets(agent);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for file in ["state.jsonl", "t.task/run.json"].map(|it| records(agent, alloc).join(it)) {
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(boot.trim(), "earlier"))
            .unwrap();
    }
}

#[test]
fn a_damaged_file_stops_the_agent_and_spares_the_task_until_it_is_put_back() {
    let mut agent = Agent::start();
    let script = "[ -e ran ] || { touch ran; exit 1; }; echo $$; exec sleep 600";
    agent.service("web", &[QUICK_RESTARTS, &shell("t", script, &template("local/x", "x", ""))]);
    let alloc = agent.alloc("web", |it| it.status() == "running" && it.task("t")["Restarts"] == 1);
    let process = agent.first_line(&alloc, "t").parse().unwrap();
    agent.kill();

    for name in ["state.jsonl", "t.task/supplies.json"] {
        let file = records(&agent, &alloc).join(name);
        let whole = fs::read_to_string(&file).unwrap();
        let first_run = whole.trim().split_once('\n').map(|(line, _)| line);
        for damaged in
            ["", &whole[..20], "{\"format\": 1, \"leases\": 7}"].into_iter().chain(first_run)
        {
            fs::write(&file, damaged).unwrap();
            refuses_because_of(&agent, &file);
        }
        fs::remove_file(&file).unwrap();
        refuses_because_of(&agent, &file);
        fs::write(&file, whole).unwrap();
    }
    assert!(is_alive(process));
    agent.start_again();
    agent.stop("web");
    assert_has(agent.ended("web").events("t"), "Killed: Ended by signal 2");
    assert_eq!(agent.log(&alloc, "t", "stdout"), format!("{process}\n"));
}

#[test]
fn a_task_whose_records_were_moved_or_copied_is_not_taken_for_gone() {
    let mut agent = Agent::start();
    agent.service("web", &[&shell("t", "echo $$; exec sleep 600", "")]);
    let alloc = agent.running("web");
    let process = agent.first_line(&alloc, "t").parse().unwrap();
    agent.kill();
    let (records, moved) = (records(&agent, &alloc), agent.path("moved"));
    let moved_records = moved.join(alloc.id());
    let folder = agent.path("data/alloc").join(alloc.id());

    fs::create_dir(&moved).and(fs::rename(&records, &moved_records)).unwrap();
    fs::rename(&folder, moved.join("folder")).unwrap();
    refuses_because_of(&agent, &records.join("state.jsonl"));
    fs::rename(moved.join("folder"), &folder).unwrap();

    let copy = Command::new("cp").arg("-a").args([&moved_records, &records]).status();
    assert!(copy.unwrap().success());
    refuses_because_of(&agent, &records.join("t.task/socket"));

    fs::remove_dir_all(&records).and(fs::rename(&moved_records, &records)).unwrap();
    agent.start_again();
    assert!(is_alive(process));
}

#[test]
fn after_a_repair_a_service_is_replaced_with_its_data_and_never_runs_twice() {
    for lost in [&["node/allocs"][..], &["node"], &["node", "alloc"]] {
        let mut agent = Agent::start();
        let script = format!(
            "exec 9>{}; flock -n 9 || echo twice; echo x >>local/runs; echo $$ $(wc -l <local/runs); \
             exec env -i sleep 600",
            agent.path("lock").display()
        );
        agent.service("db", &[STICKY, &shell("t", &script, "")]);
        let old = agent.healthy("db");
        let process = agent.first_line(&old, "t").split(' ').next().unwrap().parse().unwrap();
        agent.kill();
        unmount_secrets(&agent);
        lost.iter().for_each(|it| fs::remove_dir_all(agent.path("data").join(it)).unwrap());

        refuses_because_of(&agent, &agent.path("data/node"));
        agent.trueup(&["agent", "repair"]).exits(0).says("Gave up 1 allocation");
        assert!(is_alive(process));
        agent.start_again();
        let new = agent.alloc("db", |it| it.id() != old.id() && it.status() == "running");
        assert_eq!(new.0["NodeID"], old.0["NodeID"]);
        let runs = if lost.contains(&"alloc") { " 1" } else { " 2" };
        assert!(agent.first_line(&new, "t").ends_with(runs) && !is_alive(process), "{lost:?}");
    }
}

#[test]
fn a_batch_task_whose_exit_record_is_damaged_does_not_run_again() {
    let mut agent = Agent::start();
    let script =
        format!("echo ran; until [ -e {} ]; do sleep 0.02; done", agent.path("go").display());
    agent.submit("job", "type = \"batch\"", &[QUICK_RESTARTS, &shell("t", &script, "")]);
    let alloc = agent.running("job");
    agent.kill();
    fs::write(agent.path("go"), "").unwrap();
    until_true("the task has ended", || agent.processes().is_empty());

    let file = records(&agent, &alloc).join("t.task/run.json");
    fs::write(&file, "{\"format\":1,").unwrap();
    refuses_because_of(&agent, &file);
    fs::remove_file(&file).unwrap();
    refuses_because_of(&agent, &file);

    agent.trueup(&["agent", "repair"]).exits(0);
    agent.start_again();
    let ended = agent.ended("job");
    assert_has(ended.description(), "its outcome is unknown");
    assert_eq!(ended.task("t")["OutcomeUnknown"], true);
    assert_eq!((ended.id(), &*agent.log(&alloc, "t", "stdout")), (alloc.id(), "ran\n"));
}

#[test]
fn what_a_power_cut_leaves_is_no_damage_and_secrets_are_fetched_again() {
    let (mut agent, web) = (Agent::start(), WebServer::start());
    let artifact = |name: &str, folder: &str| {
        let source = web.serve(&format!("/{name}"), name);
        format!("artifact {{\n source = {source:?}\n destination = {folder:?}\n}}\n")
    };
    let inputs =
        artifact("key", "secrets") + &artifact("tool", "local") + &template("secrets/x", "x", "");
    let script = "echo $(cat secrets/key secrets/x local/tool); exec sleep 600";
    agent.service("web", &[NO_RESTARTS, &shell("t", script, &inputs)]);
    let alloc = agent.healthy("web");
    agent.first_line(&alloc, "t");
    reboot(&mut agent, &alloc);
    fs::write(records(&agent, &alloc).join("t.task/run.json"), "").unwrap();
    let never_started = agent.path("data/node/allocs/5e0c4b57-0000-4000-8000-000000000000");
    fs::create_dir(&never_started).and(fs::write(never_started.join("state.jsonl"), "")).unwrap();

    agent.start_again();
    let log = until("the task runs again", || {
        Some(agent.log(&alloc, "t", "stdout")).filter(|it| it.matches('\n').count() == 2)
    });
    assert_eq!(log, "keyxtool\nkeyxtool\n");
    assert_eq!(web.requests("/tool").len(), 1);
}

mod docker {
    use trueup::testing::LocalImage;

    use super::*;
    use crate::support::blocks::{NO_NETWORK, container};

    #[test]
    #[ignore = "needs docker"]
    fn a_container_without_a_record_is_left_alone_until_a_repair_and_then_replaced() {
        let (mut agent, image) = (Agent::start(), LocalImage::new());
        let task =
            container("t", &image.0, "exec sleep 600", NO_NETWORK, "kill_timeout = \"100ms\"");
        agent.service("web", &[&task]);
        let (old, before) = (agent.healthy("web"), agent.containers());
        agent.kill();
        fs::remove_dir_all(records(&agent, &old)).unwrap();

        refuses_because_of(&agent, &records(&agent, &old));
        agent.trueup(&["agent", "repair"]).exits(0);
        assert_eq!(agent.containers(), before);
        agent.start_again();
        agent.alloc("web", |it| it.id() != old.id() && it.status() == "running");
        assert!(matches!(&agent.containers()[..], [only] if *only != before[0]));
    }
}
