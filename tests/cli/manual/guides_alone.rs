//! The guides that need one machine and no git host. `Guide` compares the output that they show, and
//! these tests check what their text promises besides.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;
use trueup::testing::{Sandbox, binary, output_of};

use crate::cli::manual::guide::{Guide, reader};

/// Identifies each running copy and its start, so that any restart changes the result.
fn copies(sandbox: &Sandbox, job: &str, namespace: &str) -> Vec<String> {
    let all = sandbox.get(&format!("/v1/job/{job}/allocations?namespace={namespace}"));
    let running = all.as_array().unwrap().iter().filter(|it| it["ClientStatus"] == "running");
    let identity = |it: &Value| {
        let task = it["TaskStates"].as_object().unwrap().values().next().unwrap();
        format!("{} {}", it["ID"], task["StartedAt"])
    };
    let mut copies = Vec::from_iter(running.map(identity));
    copies.sort();
    copies
}

fn count_common(before: &[String], after: &[String]) -> usize {
    before.iter().filter(|it| after.contains(it)).count()
}

#[track_caller]
fn clean_up(guide: &Guide, sandbox: &Sandbox) {
    guide.follow(sandbox, "Clean up");
    assert!(!sandbox.data_dir.exists());
}

#[test]
fn a_crash_is_reverted_and_a_wrong_release_is_rolled_back() {
    let (sandbox, guide) = (reader("failed-rollout"), Guide::open("failed-rollout.md"));
    let running = || copies(&sandbox, "api", "default");
    guide.follow(&sandbox, "Deploy a good version");
    let (good, revision) = (running(), sandbox.status_of("api")["revision"].clone());

    guide.step(&sandbox, "Ship a release that crashes").exits(5);
    let reverted = running();
    assert_eq!((reverted.len(), count_common(&good, &reverted)), (2, 1));
    guide.follow(&sandbox, "Find out what happened");
    assert!(!revision.is_null() && sandbox.status_of("api")["revision"] == revision);
    guide.step(&sandbox, "See the hold").exits(8);
    assert_eq!(running(), reverted);
    guide.follow(&sandbox, "Fix it");

    guide.follow(&sandbox, "Ship a release that is wrong");
    guide.follow(&sandbox, "Roll it back");
    sandbox.run(&["apply", sandbox.path("failed-rollout/jobs").to_str().unwrap()]).exits(8);
    guide.follow(&sandbox, "Make git agree");
    assert_eq!(sandbox.status_of("api")["sync"], "in sync");
    clean_up(&guide, &sandbox);
}

#[test]
fn a_release_reaches_production_only_when_it_is_promoted() {
    let (sandbox, guide) = (reader("environments"), Guide::open("staging-and-production.md"));
    let running = |namespace| copies(&sandbox, "web", namespace);
    guide.follow(&sandbox, "Write the job");
    guide.follow(&sandbox, "Declare the environments");
    sandbox.run(&["apply", sandbox.path("environments/jobs").to_str().unwrap()]).exits(3);
    guide.follow(&sandbox, "Deploy both");
    let production = running("prod");
    assert_eq!((running("staging").len(), production.len()), (1, 2));

    guide.follow(&sandbox, "Release to staging");
    assert_eq!(running("prod"), production);
    let staging = running("staging");
    guide.follow(&sandbox, "Promote to production");
    assert_eq!((running("staging"), count_common(&running("prod"), &production)), (staging, 0));
    clean_up(&guide, &sandbox);
}

#[test]
fn an_upgrade_restarts_nothing_and_a_snapshot_brings_a_lost_machine_back() {
    let (sandbox, mut guide) = (reader("backup-guide"), Guide::open("backup-and-upgrade.md"));
    // The guide replaces the installed binary, so that must be a copy.
    fs::create_dir(sandbox.path("bin")).unwrap();
    output_of(sandbox.program("cp").arg(binary()).arg(sandbox.path("bin")));
    guide.set("NEW_TRUEUP", binary());
    guide.follow(&sandbox, "Create some state");
    guide.follow(&sandbox, "Back it up");

    let (running, agent) = (copies(&sandbox, "clock", "default"), sandbox.agent_pid());
    let folder = |root: &Path| {
        let id = sandbox.running("clock")[0]["ID"].as_str().unwrap().to_owned();
        root.join("alloc").join(id).join("tick/secrets")
    };
    let (secrets, copied) =
        (folder(&sandbox.data_dir), folder(&sandbox.path("backup-guide/data-before-upgrade")));
    fs::write(secrets.join("token"), "secret").unwrap();
    let device = |path: &Path| path.metadata().unwrap().dev();
    let is_in_memory = device(&secrets) != device(&sandbox.data_dir);
    guide.follow(&sandbox, "Upgrade");
    assert_eq!(copied.join("token").exists(), !is_in_memory);
    assert_ne!(sandbox.agent_pid(), agent);
    assert_eq!(copies(&sandbox, "clock", "default"), running);

    guide.step(&sandbox, "Go back").exits(0).never_says("supervisor");
    guide.repeat(&sandbox, "Go back");
    sandbox.ok(&["events", "clock"]).says("is gone without an exit status, and is restarted");
    assert_eq!(sandbox.allocations("greet").len(), 1);

    guide.follow(&sandbox, "Lose the machine");
    guide.step(&sandbox, "Restore it").exits(0);
    sandbox.configure("", "name = \"one\"");
    guide.step(&sandbox, "Restore it").exits(0).never_says("--retry");
    guide.repeat(&sandbox, "Restore it");
    assert_eq!(copies(&sandbox, "clock", "default").len(), 2);
    assert_eq!(sandbox.allocations("greet").len(), 1);
    clean_up(&guide, &sandbox);
}

mod sops {
    use super::*;

    #[test]
    #[ignore = "needs sops"]
    fn a_new_secret_rolls_out_and_a_wrong_one_is_taken_back() {
        let (sandbox, guide) = (reader("rotation"), Guide::open("rotating-a-secret.md"));
        let running = || copies(&sandbox, "billing", "default");
        let stored = || sandbox.get("/v1/var/nomad/jobs/billing")["Items"]["API_KEY"].clone();
        guide.follow(&sandbox, "Encrypt the secret").never_says("live_first");
        guide.follow(&sandbox, "Deploy a job that reads it").never_says("live_first");
        let first = running();

        guide.follow(&sandbox, "Rotate the value").never_says("live_second");
        let second = running();
        assert_eq!((second.len(), count_common(&first, &second)), (2, 0));
        assert_eq!(stored(), "live_second");

        guide.step(&sandbox, "Try a wrong value").exits(5).never_says("a-typing-mistake");
        guide.repeat(&sandbox, "Try a wrong value");
        assert_eq!(count_common(&second, &running()), 1);
        guide.follow(&sandbox, "Try a wrong value");

        let third = running();
        guide.follow(&sandbox, "Replace the encryption key");
        assert_eq!((running(), stored()), (third, "live_third".into()));
        let mut old_key = sandbox.program("sops");
        old_key.env("SOPS_AGE_KEY_FILE", sandbox.path("rotation/key.txt"));
        old_key.arg("decrypt").arg(sandbox.path("rotation/jobs/secrets.yaml"));
        assert!(!old_key.output().unwrap().status.success());
        clean_up(&guide, &sandbox);
    }
}

mod promtool {
    use rustix::process::Signal;
    use trueup::testing::{WAIT_TIMEOUT, http_get};

    use super::*;
    use crate::support::watching::receiver;

    #[test]
    #[ignore = "needs promtool"]
    fn an_outage_and_its_end_reach_the_webhook_and_the_metrics() {
        let (sandbox, mut guide) = (reader("alerting"), Guide::open("alerting.md"));
        let ((webhook, received), port) = (receiver("guide"), sandbox.ports.first());
        let next_message =
            || received.recv_timeout(WAIT_TIMEOUT).unwrap()["text"].as_str().unwrap().to_owned();
        guide.set("TRUEUP_NOTIFY_URL", webhook);
        guide.set("METRICS", format!("127.0.0.1:{port}"));
        guide.follow(&sandbox, "Deploy a job");
        let watcher = guide.start(&sandbox, "Start a watcher", "in sync");
        guide.repeat(&sandbox, "Read the metrics");

        guide.provoke(&sandbox, "Break the job", next_message);
        guide.repeat(&sandbox, "Break the job");
        assert!(http_get(port, "/health").is_some());
        guide.provoke(&sandbox, "Let it recover", next_message);

        guide.follow(&sandbox, "Add alert rules");
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/prometheus/alerts.yml");
        let [example, rules] = [example.into(), sandbox.path("alerting/alerts.yml")]
            .map(|file| fs::read_to_string(file).unwrap());
        // The example's rules have tests of their own.
        assert!(rules.lines().filter(|it| it.contains("expr:")).all(|it| example.contains(it)));

        watcher.signal(Signal::INT);
        watcher.finish();
        clean_up(&guide, &sandbox);
    }
}

mod docker {
    use trueup::testing::{docker, until_true};

    use super::*;
    use crate::support::registry::Registry;

    #[test]
    #[ignore = "needs docker"]
    fn a_container_has_a_port_a_check_and_a_secret() {
        let mut registry = Registry::start();
        registry.push("1.37", "busybox");
        let (sandbox, mut guide) = (reader("first-container"), Guide::open("first-container.md"));
        let listed = || sandbox.get("/v1/service/web").as_array().unwrap().len();
        guide.set("IMAGE", registry.name("1.37"));
        for heading in ["Make a folder", "Describe the job", "Store the secret", "Run it"] {
            guide.follow(&sandbox, heading).never_says("open-sesame").never_says("warning");
        }
        guide.follow(&sandbox, "Call it");
        assert_eq!(listed(), 1);

        guide.step(&sandbox, "Make the check fail").exits(0);
        guide.repeat(&sandbox, "Make the check fail");
        until_true("the container leaves the catalogue", || listed() == 0);
        guide.follow(&sandbox, "Make the check fail");
        until_true("the job is healthy", || sandbox.status_of("web")["health"] == "healthy");

        clean_up(&guide, &sandbox);
        let label = format!("label=trueup.data_dir={}", sandbox.data_dir.display());
        assert_eq!(docker(&["ps", "--all", "--quiet", "--filter", &label]), "");
    }
}
