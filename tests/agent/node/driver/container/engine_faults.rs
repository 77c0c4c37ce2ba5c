//! An engine that hangs, misreports or goes away. A proxy in front of the real one causes the
//! faults.

use trueup::testing::{LocalImage, docker, until_true};

use crate::support::agent::{Agent, Alloc, agent_behind_proxy};
use crate::support::blocks::{
    NO_NETWORK, NO_RESCHEDULE, NO_RESTARTS, QUICK_RESTARTS, container, shell,
};
use crate::support::fault_proxy::Fault;
use crate::support::text::numbered;

#[test]
fn a_hung_or_absent_engine_is_named_and_other_drivers_work() {
    let folder = tempfile::tempdir().unwrap();
    let _silent = std::os::unix::net::UnixListener::bind(folder.path().join("hung")).unwrap();
    for (socket, why) in [("hung", "does not answer"), ("absent", "no engine listens at")] {
        let agent = Agent::start_with_docker(&format!(
            "endpoint = \"unix://{}\"",
            folder.path().join(socket).display()
        ));
        let file = agent.write("web", "", &[&container("t", "app:1", "true", "", "")]);
        agent.trueup(&["plan", "--local", &file]).says(why);
        assert_eq!(agent.output("plain", &[&shell("t", "echo ran", "")]), "ran\n");
    }
}

mod docker {
    use std::fs;

    use super::*;

    #[test]
    #[ignore = "needs docker"]
    fn a_dropped_socket_makes_no_duplicate_and_loses_no_line_or_exit() {
        let image = LocalImage::new();
        let (agent, engine, _folder) = agent_behind_proxy("");
        let script = "seq 500; until [ -e /local/go ]; do sleep 0.05; done; seq 501 1000; exit 7";
        agent.submit(
            "job",
            "type = \"batch\"",
            &[NO_RESTARTS, NO_RESCHEDULE, &container("t", &image.0, script, NO_NETWORK, "")],
        );
        let alloc = agent.running("job");
        let is_waiting =
            |it: &Alloc| it.description().starts_with("waiting for the container engine: ");
        let before = agent.containers();
        engine.cut();
        agent.alloc("job", is_waiting);
        engine.heal();
        agent.alloc("job", |it| it.description() == "running");
        assert_eq!(agent.containers(), before);

        engine.cut();
        agent.alloc("job", is_waiting);
        fs::write(agent.alloc_path(&alloc, "t/local/go"), "").unwrap();
        assert_eq!(docker(&["wait", &before[0]]), "7");
        engine.heal();
        assert_eq!(agent.ended("job").description(), "task t failed: Exited with code 7");
        assert!(agent.log(&alloc, "t", "stdout") == numbered(1000));
        assert_eq!(engine.seen("/containers/create"), 1);
    }

    #[test]
    #[ignore = "needs docker"]
    fn a_stop_that_finds_the_engine_away_is_delivered_when_it_returns() {
        let image = LocalImage::new();
        let (agent, engine, _folder) = agent_behind_proxy("");
        agent.service("web", &[&container("t", &image.0, "sleep 600", "", "")]);
        agent.running("web");
        engine.cut();
        agent.stop("web");
        assert_eq!(agent.alloc("web", |it| it.events("t").contains("Killing")).status(), "running");
        engine.heal();
        assert_eq!(agent.ended("web").status(), "complete");
        assert!(agent.containers().is_empty());
    }

    #[test]
    #[ignore = "needs docker"]
    fn a_container_that_started_behind_an_error_is_adopted() {
        let image = LocalImage::new();
        let (agent, engine, _folder) = agent_behind_proxy("");
        engine.inject("/start", Fault::ForwardAndReply(500, r#"{"message": "out of sorts"}"#));
        assert_eq!(
            agent.output("job", &[&container("t", &image.0, "echo once", NO_NETWORK, "")]),
            "once\n"
        );
        assert_eq!(engine.seen("/start"), 1);
    }

    #[test]
    #[ignore = "needs docker"]
    fn no_request_names_an_api_version_that_an_engine_could_refuse() {
        let image = LocalImage::new();
        let (agent, engine, _folder) = agent_behind_proxy("");
        engine.inject(
            " /v1.",
            Fault::Reply(400, r#"{"message": "client version is not supported"}"#),
        );
        assert_eq!(agent.output("job", &[&container("t", &image.0, "echo ran", "", "")]), "ran\n");
        assert_eq!(engine.seen(" /v1."), 0);
    }

    #[test]
    #[ignore = "needs docker"]
    fn our_strays_are_removed_our_tasks_adopted_and_nobody_elses_touched() {
        let (image, mut agent, neighbour) = (LocalImage::new(), Agent::start(), Agent::start());
        for agent in [&agent, &neighbour] {
            agent.service("web", &[&container("t", &image.0, "sleep 600", "", "")]);
            agent.running("web");
        }
        let (ours, theirs) = (agent.containers(), neighbour.containers());
        let node = agent.get("/v1/nodes")[0]["ID"].as_str().unwrap().to_owned();
        agent.kill();
        let plant = |node: &str| {
            let labels = [
                format!("data_dir={}", agent.path("data").display()),
                format!("node_id={node}"),
                "alloc_id=gone".into(),
            ];
            let labels = labels.map(|label| format!("--label=trueup.{label}"));
            docker(&["create", &labels[0], &labels[1], &labels[2], &image.0, "true"])[..12]
                .to_owned()
        };
        let (stray, lookalike) = (plant(&node), plant("another node"));

        agent.start_again();
        until_true("the stray is gone", || !agent.containers().contains(&stray));
        assert_eq!(agent.containers(), [lookalike.clone(), ours[0].clone()]);
        agent.stop("web");
        agent.ended("web");
        assert_eq!((agent.containers(), neighbour.containers()), (vec![lookalike], theirs));
    }

    #[test]
    #[ignore = "needs docker"]
    fn a_container_that_somebody_removes_is_replaced() {
        let (image, agent) = (LocalImage::new(), Agent::start());
        agent.service("web", &[QUICK_RESTARTS, &container("t", &image.0, "sleep 600", "", "")]);
        agent.running("web");
        docker(&["rm", "--force", &agent.containers()[0]]);
        agent.alloc("web", |it| it.status() == "running" && it.task("t")["Restarts"] == 1);
        assert_eq!(agent.containers().len(), 1);
    }
}
