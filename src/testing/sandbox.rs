//! Runs the `trueup` binary as a user would, in a folder of its own that is cleaned up afterwards.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::http::exchange;
use super::jobs::JobFile;
use super::ports::PortRange;
use super::process::{Background, CommandOutput, binary, is_alive, processes_naming, signal};
use super::wait::{WAIT_TIMEOUT, until};

/// The text of an `agent.hcl` for a roomy node on loopback. `client` goes inside the `client`
/// block, where it overrides the defaults, and `rest` goes after that block.
pub fn agent_settings(ports: &PortRange, client: &str, rest: &str) -> String {
    let defaults = [
        ("network_interface", "\"lo\"".to_owned()),
        ("cpu_total_compute", "100000".to_owned()),
        ("memory_total_mb", "100000".to_owned()),
        ("gc_disk_usage_threshold", "100".to_owned()),
        ("gc_inode_usage_threshold", "100".to_owned()),
        ("min_dynamic_port", ports.dynamic().start().to_string()),
        ("max_dynamic_port", ports.dynamic().end().to_string()),
    ];
    let kept = defaults.iter().filter(|(name, _)| !client.contains(name));
    let lines: String = kept.map(|(name, value)| format!("  {name} = {value}\n")).collect();
    format!("client {{\n{lines}{client}\n}}\n{rest}\n")
}

/// A repository, a data folder and a home folder. Dropping it stops its agent and its tasks.
pub struct Sandbox {
    root: TempDir,
    /// Commands run here.
    pub repo: PathBuf,
    pub data_dir: PathBuf,
    /// Added to the cleared environment of each command.
    pub env: Vec<(String, String)>,
    pub ports: PortRange,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_settings("", "")
    }

    /// `client` goes inside the `client` block of `agent.hcl`, and `rest` after it.
    pub fn with_settings(client: &str, rest: &str) -> Self {
        let root = tempfile::Builder::new().prefix("trueup-test-").tempdir().unwrap();
        let (repo, data_dir) = (root.path().join("repo"), root.path().join("data"));
        [&repo, &data_dir].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let sandbox = Self { root, repo, data_dir, env: Vec::new(), ports: PortRange::reserve() };
        sandbox.configure(client, rest);
        sandbox
    }

    /// Writes `agent.hcl`, with the arguments of [`agent_settings`].
    pub fn configure(&self, client: &str, rest: &str) {
        let settings = agent_settings(&self.ports, client, rest);
        fs::write(self.data_dir.join("agent.hcl"), settings).unwrap();
    }

    /// Sets a variable for the sandbox's later commands.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.retain(|(other, _)| other != name);
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
    }

    /// Returns a path beside the repository and the data folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file of the repository in one step, as git does.
    pub fn write(&self, path: &str, text: &str) {
        let (path, temporary) = (self.repo.join(path), self.path("temporary"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&temporary, text).unwrap();
        fs::rename(temporary, path).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.repo.join(path)).unwrap();
    }

    /// Prepares any program to run in the repository, with the sandbox's environment.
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
        Background::start(self.program(binary()).args(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> CommandOutput {
        self.spawn(args).finish()
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> CommandOutput {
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

    /// Commits everything, and creates the repository if there is none. Returns the commit's id.
    pub fn commit(&self, subject: &str) -> String {
        if !self.repo.join(".git").exists() {
            self.git(&["init", "-b", "main"]);
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "--allow-empty", "-m", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Sends a request to the agent, and returns the status and the body, or `None` if it does not
    /// answer.
    pub fn try_api(&self, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let stream = UnixStream::connect(self.data_dir.join("agent.sock")).ok()?;
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
        exchange(stream, method, path, body)
    }

    /// Sends a request that must succeed.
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

    /// Writes the job as `NAME.nomad.hcl`.
    pub fn put(&self, job: JobFile) {
        self.write(&format!("{}.nomad.hcl", job.name), &job.text());
    }

    pub fn version(&self, job: &str) -> u64 {
        self.get(&format!("/v1/job/{job}"))["Version"].as_u64().unwrap()
    }

    /// Identifies the running allocations and their start times, so the result differs after any
    /// restart.
    pub fn processes(&self, job: &str) -> Vec<String> {
        let identity = |it: &Value| format!("{} {}", it["ID"], it["TaskStates"]["t"]["StartedAt"]);
        self.running(job).iter().map(identity).collect()
    }

    /// The job's entry in `status`.
    pub fn status_of(&self, job: &str) -> Value {
        let status = self.ok(&["status", "--format", "json"]).json();
        status["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["job"] == job)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until exactly one allocation runs, and it belongs to `service(job, version)`.
    #[track_caller]
    pub fn until_it_runs(&self, job: &str, version: &str) {
        until(&format!("{job} runs {version}"), || {
            let (_, spec) = self.try_api("GET", &format!("/v1/job/{job}"), "")?;
            let number = serde_json::from_str::<Value>(&spec).ok()?["Version"].clone();
            let versions: Vec<_> =
                self.running(job).iter().map(|it| it["JobVersion"].clone()).collect();
            (spec.contains(&format!("# {version}\"")) && versions == [number]).then_some(())
        });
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
        // A binary without the agent has started nothing.
        if !cfg!(feature = "agent") {
            return;
        }
        let stop =
            self.program(binary()).args(["agent", "stop", "--drain", "--timeout", "45s"]).output();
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
