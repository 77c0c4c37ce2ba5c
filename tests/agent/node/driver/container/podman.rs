//! The `podman` driver, against a real Podman with a store of its own.

use std::fs;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use trueup::testing::{http_get, image_layer, output_of, until_true};

use crate::support::agent::{Agent, AgentOptions, unmount_and_release};
use crate::support::blocks::{
    HTTP_PORT, NO_RESTARTS, checked_service, script_config, service_at, shell, task,
};
use crate::support::http::fetch;
use crate::support::namespaces::{NAME_SERVER, in_namespaces_of_its_own};
use crate::support::peers::Peer;
use crate::support::registry::Registry;
use crate::support::text::assert_has;

/// Create it before the agent, so that it is dropped after it.
struct Podman {
    folder: TempDir,
    service: Option<Child>,
}

impl Podman {
    fn start(registry: &str) -> Self {
        let mut podman = Self { folder: tempfile::tempdir().unwrap(), service: None };
        let path = |name| podman.folder.path().join(name);
        let registries = format!("[[registry]]\nlocation = {registry:?}\ninsecure = true\n");
        fs::write(path("registries.conf"), registries).unwrap();
        // Podman's own limits are higher than a machine may allow.
        fs::write(
            path("containers.conf"),
            "[containers]\ndefault_ulimits = [\"nofile=1024:1024\", \"nproc=1024:1024\"]\n",
        )
        .unwrap();
        let mut command = podman.command(&["system", "service", "--time=0", &podman.endpoint()]);
        let service = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until_true("Podman listens", || path("podman.sock").exists());
        podman.service = Some(service);
        podman
    }

    /// It has the image `localhost/app:1`, and no registry.
    fn with_local_image() -> Self {
        let podman = Self::start("localhost");
        let archive = image_layer(podman.folder.path(), "own");
        output_of(&mut podman.command(&["import", archive.to_str().unwrap(), "localhost/app:1"]));
        podman
    }

    fn endpoint(&self) -> String {
        format!("unix://{}", self.folder.path().join("podman.sock").display())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let (mut command, folder) = (Command::new("podman"), self.folder.path());
        for name in ["root", "runroot", "tmpdir"] {
            command.arg(format!("--{name}")).arg(folder.join(name));
        }
        command
            .args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=file"])
            .args(arguments);
        command.env("CONTAINERS_REGISTRIES_CONF", folder.join("registries.conf"));
        command.env("CONTAINERS_CONF", folder.join("containers.conf"));
        command
    }

    fn agent(&self) -> Agent {
        let plugins =
            format!("plugin \"podman\" {{\n config {{ endpoint = {:?} }}\n}}", self.endpoint());
        Agent::start_with(AgentOptions { plugins, ..AgentOptions::default() })
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = self.command(&["rm", "--all", "--force", "--time=0"]).output();
        if let Some(service) = &mut self.service {
            let _ = service.kill();
            let _ = service.wait();
        }
        unmount_and_release(&mut self.folder);
    }
}

mod root {
    use super::*;

    mod consul {
        use super::*;
        #[test]
        #[ignore = "needs podman, root and consul"]
        fn a_container_resolves_the_catalogue_and_other_names() {
            in_namespaces_of_its_own(|| {
                let sandbox = trueup::testing::Sandbox::new();
                let _upstream = Peer::consul_with_dns(&sandbox, NAME_SERVER);
                let podman = Podman::with_local_image();
                let agent = podman.agent();
                agent.service(
                    "db",
                    &[&service_at("db", "192.0.2.7", ""), &shell("t", "exec sleep 600", "")],
                );
                agent.healthy("db");
                let script =
                    "nslookup -type=a db.service.consul.; nslookup -type=a consul.service.example.";
                let config = format!("image = \"localhost/app:1\"\n{}", script_config(script));
                let said = agent.output("ask", &[&task("t", "podman", &config, "")]);
                assert_has(&said, "Address: 192.0.2.7");
                assert_has(&said, "Address: 127.0.0.1");
            });
        }
    }

    #[test]
    #[ignore = "needs podman and root"]
    fn podman_publishes_ports_and_holds_a_bridge_groups_network() {
        in_namespaces_of_its_own(|| {
            let podman = Podman::with_local_image();
            let agent = podman.agent();
            for (mode, ports) in [("host", "ports = [\"http\"]"), ("bridge", "")] {
                let network =
                    format!("network {{\n mode = {mode:?}\n port \"http\" {{ to = 80 }}\n}}");
                let config = format!(
                    "image = \"localhost/app:1\"\n{}\n{ports}",
                    script_config("/bin/httpd -f -h /")
                );
                let check = checked_service("nomad", "type = \"http\"\n path = \"/version\"");
                let web = task("t", "podman", &config, "kill_signal = \"SIGKILL\"");
                agent.service(mode, &[NO_RESTARTS, &network, &check, &web]);
                let port = agent.port(&agent.healthy(mode));
                assert_eq!(http_get(port, "/version").unwrap(), "own\n");
                agent.stop(mode);
                agent.ended(mode);
            }
            assert_eq!(output_of(&mut podman.command(&["ps", "--all", "--quiet"])), "");
        });
    }

    #[test]
    #[ignore = "needs podman and root"]
    fn podman_pulls_runs_serves_is_adopted_and_stops() {
        let mut registry = Registry::start();
        registry.push("1", "one");
        let podman = Podman::start(&registry.proxy.address);
        let mut agent = podman.agent();
        let pod = |tag: &str, script: &str, config: &str| {
            let config = format!(
                "image = \"docker://{}\"\n{}\n{config}",
                registry.name(tag),
                script_config(script)
            );
            task("t", "podman", &config, "kill_signal = \"SIGKILL\"")
        };
        let config = r#"
        network_mode = "none"
        working_dir  = "/bin"
        tmpfs        = ["/scratch"]
        devices      = ["/dev/zero:/dev/other"]
        shm_size     = "2m"
        volumes      = ["local:/own"]"#;
        let script = "cat /version; pwd; stat -fc %T /scratch; head -c1 /dev/other | wc -c; \
                  df -k /dev/shm | awk 'NR>1 {print $2}'; echo own >/local/f; cat /own/f; echo why >&2; exit 3";
        let alloc = agent.batch("job", &[&pod("1", script, config)]);
        assert_eq!(alloc.description(), "task t failed: Exited with code 3");
        assert_eq!(agent.log(&alloc, "t", "stdout"), "one\n/bin\ntmpfs\n1\n2048\nown\n");
        assert_eq!(agent.log(&alloc, "t", "stderr"), "why\n");
        assert_has(
            agent.batch("unknown", &[&pod("2", "true", "network_mode = \"none\"")]).description(),
            "manifest unknown",
        );

        let web = pod(
            "1",
            "echo up; httpd -f -p 127.0.0.1:$NOMAD_PORT_http -h /",
            "network_mode = \"host\"",
        );
        let check = checked_service("nomad", "type = \"http\"\n path = \"/version\"");
        agent.service("web", &[HTTP_PORT, &check, &web]);
        let alloc = agent.healthy("web");
        agent.kill();
        agent.start_again();
        assert_eq!(fetch(agent.port(&alloc), "/version").unwrap(), "one\n");
        let stats = format!("/v1/client/allocation/{}/stats", alloc.id());
        until_true("it is measured", || {
            agent.get(&stats)["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0)
        });
        agent.stop("web");
        assert_eq!(
            (agent.ended("web").status(), &*agent.log(&alloc, "t", "stdout")),
            ("complete", "up\n")
        );
        assert_eq!(output_of(&mut podman.command(&["ps", "--all", "--quiet"])), "");
    }
}
