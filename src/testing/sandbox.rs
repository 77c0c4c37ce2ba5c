//! Runs the `trueup` binary as a user would, in a folder of its own that is cleaned up afterwards.

// Each test binary uses its own part of this module.
#![allow(dead_code, clippy::unwrap_used, clippy::print_stderr)]

mod process;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use process::{Background, Ran, is_alive, processes_naming, signal};

pub const BINARY: &str = env!("CARGO_BIN_EXE_trueup");
/// Generous, because it only ends a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(90);
const PORTS_EACH: u16 = 50;

/// Waits for a condition, and fails the test with `what` if it does not come.
#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(5));
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// One HTTP/1.0 exchange: the status and the body.
pub fn exchange(
    mut stream: impl Read + Write,
    method: &str,
    path: &str,
    body: &str,
) -> Option<(u16, String)> {
    let length = body.len();
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
}

/// The body of a 200 from a port on loopback.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    let stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    exchange(stream, "GET", path, "").filter(|(status, _)| *status == 200).map(|(_, body)| body)
}

pub struct Sandbox {
    root: TempDir,
    /// Commands run here.
    pub repo: PathBuf,
    pub data_dir: PathBuf,
    /// Added to the cleared environment of each command.
    pub env: Vec<(String, String)>,
    /// Sandboxes run side by side, so each has ports of its own. The first ten are not dynamic.
    pub first_port: u16,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_settings("", "")
    }

    /// `client` goes inside the `client` block of `agent.hcl`, and `rest` after it.
    pub fn with_settings(client: &str, rest: &str) -> Self {
        static COUNT: AtomicU16 = AtomicU16::new(0);
        let turn = (std::process::id() % 240) as u16 + COUNT.fetch_add(1, Ordering::Relaxed);
        let root = tempfile::Builder::new().prefix("trueup-test-").tempdir().unwrap();
        let (repo, data_dir) = (root.path().join("repo"), root.path().join("data"));
        [&repo, &data_dir].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let sandbox = Self {
            root,
            repo,
            data_dir,
            env: Vec::new(),
            first_port: 20_000 + turn % 240 * PORTS_EACH,
        };
        sandbox.configure(client, rest);
        sandbox
    }

    /// Writes `agent.hcl`. A setting in `client` takes the place of the sandbox's own.
    pub fn configure(&self, client: &str, rest: &str) {
        let defaults = [
            ("network_interface", "\"lo\"".to_owned()),
            ("cpu_total_compute", "100000".to_owned()),
            ("memory_total_mb", "100000".to_owned()),
            ("gc_disk_usage_threshold", "100".to_owned()),
            ("gc_inode_usage_threshold", "100".to_owned()),
            ("min_dynamic_port", (self.first_port + 10).to_string()),
            ("max_dynamic_port", (self.first_port + PORTS_EACH - 1).to_string()),
        ];
        let kept = defaults.iter().filter(|(name, _)| !client.contains(name));
        let lines: String = kept.map(|(name, value)| format!("  {name} = {value}\n")).collect();
        fs::write(
            self.data_dir.join("agent.hcl"),
            format!("client {{\n{lines}{client}\n}}\n{rest}\n"),
        )
        .unwrap();
    }

    /// A path beside the repository and the data folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file of the repository in one step, as git does.
    pub fn write(&self, path: &str, text: &str) {
        let (path, draft) = (self.repo.join(path), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.repo.join(path)).unwrap();
    }

    /// Any program, in the repository and the sandbox's environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.repo).env_clear().env("HOME", self.root.path());
        command.envs(
            ["PATH", "DOCKER_HOST"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.env("TRUEUP_DATA_DIR", &self.data_dir).envs(self.env.iter().cloned());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Background {
        Background::start(self.program(BINARY).args(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Ran {
        self.run(args).exits(0)
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=trueup tests", "-c", "user.email=tests@example.invalid"];
        Background::start(self.program("git").args(identity).args(args))
            .finish()
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits everything, to a repository that it makes if need be. Returns the commit's id.
    pub fn commit(&self, subject: &str) -> String {
        if !self.repo.join(".git").exists() {
            self.git(&["init", "-b", "main"]);
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "--allow-empty", "-m", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// A request to the agent: the status and the body. `None` if it does not answer.
    pub fn try_api(&self, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let stream = UnixStream::connect(self.data_dir.join("agent.sock")).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        exchange(stream, method, path, body)
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, text) = self.try_api(method, path, &body).expect("the agent does not answer");
        assert!(status < 300, "{method} {path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, &Value::Null)
    }

    /// The job's allocations in the API's form, oldest first.
    #[track_caller]
    pub fn allocations(&self, job: &str) -> Vec<Value> {
        let mut allocations =
            self.get(&format!("/v1/job/{job}/allocations")).as_array().unwrap().clone();
        allocations.sort_by_key(|it| (it["CreateIndex"].as_u64(), it["Name"].to_string()));
        allocations
    }

    #[track_caller]
    pub fn running(&self, job: &str) -> Vec<Value> {
        self.allocations(job).into_iter().filter(|it| it["ClientStatus"] == "running").collect()
    }

    /// The host port of the job's first running allocation.
    #[track_caller]
    pub fn port(&self, job: &str, label: &str) -> u16 {
        let ports = self.running(job)[0]["AllocatedResources"]["Shared"]["Ports"].clone();
        let port = ports.as_array().unwrap().iter().find(|port| port["Label"] == label).unwrap();
        port["Value"].as_u64().unwrap() as u16
    }

    pub fn agent_pid(&self) -> Option<i32> {
        let (_, info) = self.try_api("GET", "/v1/trueup/agent", "")?;
        Some(serde_json::from_str::<Value>(&info).ok()?["Pid"].as_i64()? as i32)
    }

    /// Kills the agent as a crash would.
    pub fn kill_agent(&self) {
        let pid = self.agent_pid().expect("no agent answers");
        signal(pid, rustix::process::Signal::KILL);
        until("the agent is gone", || (!is_alive(pid)).then_some(()));
    }

    /// Starts an agent in the background, as `apply` does, and changes no job.
    pub fn start_agent(&self) {
        let nothing = self.path("no-jobs");
        fs::create_dir_all(&nothing).unwrap();
        self.ok(&["apply", "--local", nothing.to_str().unwrap()]);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "agent.log:\n{}",
                fs::read_to_string(self.data_dir.join("agent.log")).unwrap_or_default()
            );
        }
        let stop =
            self.program(BINARY).args(["agent", "stop", "--drain", "--timeout", "45s"]).output();
        // Only processes of this sandbox have its folder in their arguments.
        let left = processes_naming(self.root.path());
        left.iter().for_each(|&pid| signal(pid, rustix::process::Signal::KILL));
        if !std::thread::panicking() {
            let stop = stop.unwrap();
            assert!(
                stop.status.success(),
                "cannot drain: {}",
                String::from_utf8_lossy(&stop.stderr)
            );
        }
    }
}
