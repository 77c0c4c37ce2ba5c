//! A Docker Engine that belongs to one test, in network and mount namespaces apart from the machine's.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;
use trueup::testing::{signal, until_true};

pub struct OwnEngine {
    pub folder: TempDir,
    process: Option<Child>,
}

impl OwnEngine {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), process: None }
    }

    pub fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.path().display())
    }

    /// Starts the engine with a `/run` of its own, so that it cannot find the machine's containerd.
    pub fn start_apart(&mut self) {
        let script = "mount -t tmpfs tmpfs /run && exec dockerd --config-file \"$0\"";
        self.start(Command::new("unshare").args(["--net", "--mount", "sh", "-c", script]), false);
    }

    /// Call this only inside `in_namespaces_of_its_own`.
    pub fn start_here(&mut self, has_bridge: bool) {
        self.start(Command::new("dockerd").arg("--config-file"), has_bridge);
    }

    /// Like `start_here`, for an engine that has a proxy, and takes any certificate from `registry`.
    pub fn start_behind(&mut self, proxy: &str, registry: &str) {
        let mut command = Command::new("dockerd");
        command.env("HTTPS_PROXY", proxy);
        self.start(command.args(["--insecure-registry", registry, "--config-file"]), false);
    }

    fn start(&mut self, command: &mut Command, has_bridge: bool) {
        let path = |name| self.folder.path().join(name);
        let settings = serde_json::json!({
            "hosts": [self.host()],
            "data-root": path("data"),
            "storage-driver": "vfs",
            "bridge": if has_bridge { "" } else { "none" },
            "iptables": false,
        });
        fs::write(path("daemon.json"), settings.to_string()).unwrap();
        command
            .arg(path("daemon.json"))
            .stdout(Stdio::null())
            .stderr(fs::File::create(path("log")).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        until_true("the engine listens", || {
            let log = fs::read_to_string(path("log")).unwrap();
            assert_eq!(process.try_wait().unwrap(), None, "{log}");
            log.contains("API listen on")
        });
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            signal(process.id() as i32, Signal::TERM);
            let _ = process.wait();
        }
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.stop();
    }
}
