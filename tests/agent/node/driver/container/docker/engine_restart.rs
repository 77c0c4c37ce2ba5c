//! Restarting a real engine. The test runs its own, in separate network and mount namespaces.

mod root {
    use std::fs;
    use std::process::{Child, Command, Stdio};

    use rustix::process::Signal;
    use tempfile::TempDir;
    use trueup::testing::{docker, image_layer, signal, until_true};

    use crate::support::agent::Agent;
    use crate::support::blocks::{NO_NETWORK, QUICK_RESTARTS, container};

    struct Engine {
        folder: TempDir,
        process: Option<Child>,
    }

    impl Engine {
        fn host(&self) -> String {
            format!("unix://{}/docker.sock", self.folder.path().display())
        }

        /// Starts the engine with a `/run` of its own, so that it cannot find the machine's
        /// containerd.
        fn start(&mut self) {
            let path = |name| self.folder.path().join(name);
            let settings = serde_json::json!({
                "hosts": [self.host()],
                "data-root": path("data"),
                "storage-driver": "vfs",
                "bridge": "none",
                "iptables": false,
            });
            fs::write(path("daemon.json"), settings.to_string()).unwrap();
            let script = "mount -t tmpfs tmpfs /run && exec dockerd --config-file \"$0\"";
            let mut command = Command::new("unshare");
            command.args(["--net", "--mount", "sh", "-c", script]).arg(path("daemon.json"));
            command.stdout(Stdio::null()).stderr(fs::File::create(path("log")).unwrap());
            let process = self.process.insert(command.spawn().unwrap());
            until_true("the engine listens", || {
                let log = fs::read_to_string(path("log")).unwrap();
                assert_eq!(process.try_wait().unwrap(), None, "{log}");
                log.contains("API listen on")
            });
        }

        fn stop(&mut self) {
            if let Some(mut process) = self.process.take() {
                signal(process.id() as i32, Signal::TERM);
                let _ = process.wait();
            }
        }
    }

    impl Drop for Engine {
        fn drop(&mut self) {
            self.stop();
        }
    }

    #[test]
    #[ignore = "needs docker and root"]
    fn after_an_engine_restart_a_task_has_exactly_one_container() {
        let mut engine = Engine { folder: tempfile::tempdir().unwrap(), process: None };
        engine.start();
        let (host, archive) = (engine.host(), image_layer(engine.folder.path(), "own"));
        docker(&["--host", &host, "import", archive.to_str().unwrap(), "app:1"]);
        let agent = Agent::start_with_docker(&format!("endpoint = {host:?}"));
        let script = "trap 'echo down; exit' TERM; echo up; while :; do sleep 0.05; done";
        let task = container("t", "app:1", script, NO_NETWORK, "");
        agent.service("web", &[QUICK_RESTARTS, &task]);
        let alloc = agent.healthy("web");
        agent.first_line(&alloc, "t");

        engine.stop();
        agent.alloc("web", |it| it.description().contains("engine"));
        engine.start();
        until_true("it is up again", || agent.log(&alloc, "t", "stdout") == "up\ndown\nup\n");
        let containers = || docker(&["--host", &host, "ps", "--all", "--quiet"]).lines().count();
        until_true("one container is left", || containers() == 1);
        agent.stop("web");
        assert_eq!((agent.ended("web").id(), containers()), (alloc.id(), 0));
    }
}
