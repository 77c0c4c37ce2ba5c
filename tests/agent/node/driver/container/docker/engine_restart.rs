//! Restarting a real engine. The test runs its own, in separate network and mount namespaces.

mod root {
    use trueup::testing::{docker, image_layer, until_true};

    use crate::support::agent::Agent;
    use crate::support::blocks::{NO_NETWORK, QUICK_RESTARTS, container};

    use crate::support::own_engine::OwnEngine;

    #[test]
    #[ignore = "needs docker and root"]
    fn after_an_engine_restart_a_task_has_exactly_one_container() {
        let mut engine = OwnEngine::new();
        engine.start_apart();
        let (host, archive) = (engine.host(), image_layer(engine.folder.path(), "own"));
        docker(&["--host", &host, "import", archive.to_str().unwrap(), "app:1"]);
        let agent = Agent::start_with_docker(&format!("endpoint = {host:?}"));
        let script = "trap 'echo down; exit' TERM; echo up; while :; do sleep 0.05; done";
        // The engine stops it with the job's signal.
        let task = container("t", "app:1", script, NO_NETWORK, "").replace("SIGKILL", "SIGTERM");
        agent.service("web", &[QUICK_RESTARTS, &task]);
        let alloc = agent.healthy("web");
        agent.first_line(&alloc, "t");

        engine.stop();
        agent.alloc("web", |it| it.description().contains("engine"));
        engine.start_apart();
        until_true("it is up again", || agent.log(&alloc, "t", "stdout") == "up\ndown\nup\n");
        let containers = || docker(&["--host", &host, "ps", "--all", "--quiet"]).lines().count();
        until_true("one container is left", || containers() == 1);
        agent.stop("web");
        assert_eq!((agent.ended("web").id(), containers()), (alloc.id(), 0));
    }
}
