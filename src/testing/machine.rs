//! One machine of a test cluster: a sandbox, an address, and an agent in the foreground.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::network::NetworkNamespace;
use super::process::{Background, CommandOutput, binary};
use super::sandbox::Sandbox;
use super::wait::until;

const STATE_FILES: [&str; 6] = [
    "member.json",
    "assignment.json",
    "state.redb",
    "state.commits",
    "cluster.key",
    "identity.pub",
];

pub struct Machine {
    agent: Option<Background>,
    /// The binary that the agent is started from.
    pub agent_binary: String,
    pub name: String,
    pub address: String,
    pub namespace: Option<NetworkNamespace>,
    pub sandbox: Sandbox,
}

impl std::ops::Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Machine {
    pub fn new(name: &str, address: String, grace_seconds: u64) -> Self {
        let settings =
            format!("name = \"{name}\"\nserver {{\n  heartbeat_grace = \"{grace_seconds}s\"\n}}");
        let sandbox = Sandbox::with_settings("", &settings);
        Self {
            agent: None,
            agent_binary: binary().to_owned(),
            name: name.to_owned(),
            address,
            namespace: None,
            sandbox,
        }
    }

    /// Starts the agent without waiting for it.
    pub fn launch(&mut self, flags: &[&str]) {
        let mut command = self.program(&self.agent_binary);
        self.namespace.iter().for_each(|namespace| namespace.confine(&mut command));
        self.agent = Some(Background::start(command.arg("agent").args(flags)));
    }

    #[track_caller]
    pub fn start(&mut self, flags: &[&str]) {
        self.launch(flags);
        self.agent().until_it_says("is ready");
    }

    #[track_caller]
    pub fn listen(&mut self, flags: &[&str]) {
        self.start(&[&["--listen", &self.address.clone()], flags].concat());
    }

    pub fn agent(&self) -> &Background {
        self.agent.as_ref().unwrap()
    }

    /// Kills the agent as a crash would. Its tasks keep running.
    pub fn kill(&mut self) {
        self.agent = None;
    }

    /// Kills all that runs in the machine's network namespace.
    pub fn cut_power(&mut self) {
        self.kill();
        let namespace = self.namespace.as_ref().unwrap();
        until("its processes are gone", || {
            let left = namespace.processes();
            left.iter().for_each(|pid| super::process::signal(*pid, Signal::KILL));
            left.is_empty().then_some(())
        });
    }

    pub fn stop(&mut self) -> CommandOutput {
        self.agent().signal(Signal::TERM);
        self.until_it_ends()
    }

    pub fn until_it_ends(&mut self) -> CommandOutput {
        self.agent.take().unwrap().finish().exits(0)
    }

    /// Lists the cluster's members. Returns `None` unless the agent answers and has a quorum.
    pub fn members(&self) -> Option<Vec<Value>> {
        let (_, text) = self.try_api("GET", "/v1/trueup/cluster", "")?;
        let status: Value = serde_json::from_str(&text).ok()?;
        status["Trouble"].is_null().then(|| status["Members"].as_array().cloned())?
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        let nodes = self.get("/v1/nodes");
        nodes
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["Name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn set_variable(&self, path: &str, value: &str) {
        self.api("PUT", &format!("/v1/var/{path}"), &json!({"Items": {"value": value}}));
    }

    #[track_caller]
    pub fn variable(&self, path: &str) -> Value {
        self.get(&format!("/v1/var/{path}"))["Items"]["value"].clone()
    }

    /// Stops the machine's tasks and deletes its state. An agent that is told to start empty stops
    /// every task that it finds, so this starts one to do that work.
    pub fn wipe(&mut self) {
        self.kill();
        if self.agent_pid().is_some() {
            self.kill_agent();
        }
        let forget = |machine: &Self| {
            for file in STATE_FILES {
                let _ = fs::remove_file(machine.data_dir.join(file));
            }
        };
        forget(self);
        let allocations = self.data_dir.join("node/allocs");
        // Without its labels, sticky data is deleted like the rest.
        for records in fs::read_dir(&allocations).into_iter().flatten().flatten() {
            let folder = self.data_dir.join("alloc").join(records.file_name());
            let labels = [records.path().join("sticky.json"), folder.join(".sticky.json")];
            labels.iter().for_each(|label| drop(fs::remove_file(label)));
        }
        let is_tidy = || fs::read_dir(&allocations).map_or(true, |mut it| it.next().is_none());
        if !is_tidy() {
            self.agent_binary = binary().to_owned();
            self.ok(&["cluster", "recover", "--yes", "--accept-loss"]);
            self.launch(&[]);
            until("its tasks are gone", || is_tidy().then_some(()));
            self.stop();
            forget(self);
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.wipe();
    }
}
