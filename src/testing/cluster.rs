//! A cluster of agents, and jobs whose processes can be counted from outside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::network::Namespace;
use crate::support::{BINARY, Background, Ran, Sandbox, processes_naming, signal, until};

/// Short, so that tests of lost nodes are.
pub const GRACE_SECONDS: u64 = 3;

pub struct Machine {
    agent: Option<Background>,
    pub name: String,
    pub address: String,
    pub namespace: Option<Namespace>,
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
        Self { agent: None, name: name.to_owned(), address, namespace: None, sandbox }
    }

    /// Without waiting for it.
    pub fn launch(&mut self, flags: &[&str]) {
        let mut command = self.program(BINARY);
        self.namespace.iter().for_each(|namespace| namespace.take_in(&mut command));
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

    /// As a crash would. Its tasks keep running.
    pub fn kill(&mut self) {
        self.agent = None;
    }

    pub fn stop(&mut self) -> Ran {
        self.agent().signal(Signal::TERM);
        self.until_it_ends()
    }

    pub fn until_it_ends(&mut self) -> Ran {
        self.agent.take().unwrap().finish().exits(0)
    }

    /// `None` unless it answers and has a quorum.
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
    pub fn put(&self, path: &str, value: &str) {
        self.api("PUT", &format!("/v1/var/{path}"), &json!({"Items": {"value": value}}));
    }

    #[track_caller]
    pub fn value(&self, path: &str) -> Value {
        self.get(&format!("/v1/var/{path}"))["Items"]["value"].clone()
    }

    /// An agent that is alone and knows no job stops what it finds, and tidies up after it.
    pub fn wipe(&mut self) {
        self.kill();
        if self.agent_pid().is_some() {
            self.kill_agent();
        }
        let forget = |machine: &Self| {
            for file in ["member.json", "state.redb"] {
                let _ = fs::remove_file(machine.data_dir.join(file));
            }
        };
        forget(self);
        let allocations = self.data_dir.join("node/allocs");
        let is_tidy = || fs::read_dir(&allocations).map_or(true, |mut it| it.next().is_none());
        if !is_tidy() {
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

pub struct Cluster {
    pub machines: Vec<Machine>,
    pub grace_seconds: u64,
    /// The first three parts of its machines' addresses.
    pub subnet: String,
    programs: TempDir,
}

impl std::ops::Index<usize> for Cluster {
    type Output = Machine;

    fn index(&self, nth: usize) -> &Machine {
        &self.machines[nth]
    }
}

impl std::ops::IndexMut<usize> for Cluster {
    fn index_mut(&mut self, nth: usize) -> &mut Machine {
        &mut self.machines[nth]
    }
}

impl Cluster {
    /// No machine is there yet, and none will be thought lost.
    pub fn empty() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let (run, nth) = (std::process::id() % 200 + 20, COUNT.fetch_add(1, Ordering::Relaxed));
        let programs = tempfile::Builder::new().prefix("trueup-test-").tempdir().unwrap();
        Self {
            machines: Vec::new(),
            grace_seconds: 30,
            subnet: format!("127.{run}.{nth}"),
            programs,
        }
    }

    pub fn of(servers: usize, workers: usize) -> Self {
        Self::empty().grown(servers, workers)
    }

    pub fn impatient(servers: usize, workers: usize) -> Self {
        Self { grace_seconds: GRACE_SECONDS, ..Self::empty() }.grown(servers, workers)
    }

    /// Its agent is not started. Machines are called m0, m1 and so on.
    pub fn add(&mut self) -> &mut Machine {
        let nth = self.machines.len();
        let address = format!("{}.{}:4646", self.subnet, nth + 1);
        self.machines.push(Machine::new(&format!("m{nth}"), address, self.grace_seconds));
        &mut self.machines[nth]
    }

    /// Starts the servers and then the workers, adding those that are not there yet.
    pub fn grown(mut self, servers: usize, workers: usize) -> Self {
        while self.machines.len() < servers + workers {
            self.add();
        }
        self[0].listen(&[]);
        (1..servers + workers).for_each(|nth| self.join(nth, 0, nth < servers));
        self.until_whole(0, servers, workers);
        self
    }

    pub fn invite(&self, by: usize, server: bool) -> String {
        let flags = if server { &["--server"][..] } else { &[] };
        self[by].ok(&[&["cluster", "invite"], flags].concat()).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn join(&mut self, nth: usize, by: usize, server: bool) {
        let invitation = self.invite(by, server);
        self[nth].listen(&["--join", &invitation]);
    }

    #[track_caller]
    pub fn until_whole(&self, asked: usize, servers: usize, workers: usize) {
        until(&format!("{servers} servers vote and {workers} workers are alive"), || {
            let members = self[asked].members()?;
            let alive = |parts: &[&str]| {
                let is_one = |it: &&Value| {
                    it["Alive"] == true
                        && it["Name"] != ""
                        && parts.contains(&it["Part"].as_str().unwrap())
                };
                members.iter().filter(is_one).count()
            };
            let found = (alive(&["leader", "voter"]), alive(&["worker"]), members.len());
            (found == (servers, workers, servers + workers)).then_some(())
        });
    }

    #[track_caller]
    pub fn leader(&self, asked: usize) -> usize {
        until("there is a leader", || {
            let leader = self[asked].members()?.into_iter().find(|it| it["Part"] == "leader")?;
            self.machines.iter().position(|machine| leader["Name"] == *machine.name)
        })
    }

    fn program(&self, job: &str) -> PathBuf {
        self.programs.path().join(job).join("sleep")
    }

    /// A service whose tasks say who they are and sleep. `group` goes inside its group.
    pub fn job(&self, name: &str, count: usize, version: u64, group: &str) -> String {
        let program = self.program(name);
        if fs::create_dir(program.parent().unwrap()).is_ok() {
            std::os::unix::fs::symlink("/bin/sleep", &program).unwrap();
        }
        let program = program.display();
        format!(
            r#"job "{name}" {{
  update {{
    max_parallel     = 2
    min_healthy_time = "100ms"
  }}
  group "main" {{
    count = {count}
    restart {{
      attempts = 50
      delay    = "200ms"
    }}
    {group}
    task "sleep" {{
      driver = "raw_exec"
      env {{
        VERSION = "{version}"
      }}
      config {{
        command = "/bin/sh"
        args    = ["-c", "echo running on ${{node.unique.name}}; exec {program} 7200"]
      }}
      resources {{
        memory = 16
      }}
    }}
  }}
}}
"#
        )
    }

    /// Writes a job file to the source that all the machines share.
    pub fn declare(&self, name: &str, job: &str) -> String {
        let source = self.programs.path().join("source");
        fs::create_dir_all(&source).unwrap();
        fs::write(self.programs.path().join("draft"), job).unwrap();
        fs::rename(self.programs.path().join("draft"), source.join(format!("{name}.nomad.hcl")))
            .unwrap();
        source.to_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn apply(&self, on: usize, name: &str, count: usize, group: &str) {
        self[on].ok(&["apply", "--local", &self.declare(name, &self.job(name, count, 1, group))]);
    }

    /// The job's processes as the kernel has them: each with its allocation's id.
    pub fn processes(&self, job: &str) -> BTreeSet<(String, i32)> {
        let program = self.program(job);
        let describe = |pid| {
            let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
            read("cmdline").filter(|line| line.starts_with(program.to_str().unwrap()))?;
            let environment = read("environ")?;
            let id = environment.split('\0').find_map(|it| it.strip_prefix("NOMAD_ALLOC_ID="))?;
            Some((id.to_owned(), pid))
        };
        processes_naming(&program).into_iter().filter_map(describe).collect()
    }

    /// As a power cut would: the agent, its supervisors and its tasks end.
    pub fn power_off(&mut self, nth: usize, jobs: &[&str]) {
        self[nth].kill();
        let data_dir = &self[nth].data_dir;
        let tasks = jobs.iter().flat_map(|job| self.processes(job));
        let own =
            tasks.filter(|(id, _)| data_dir.join("alloc").join(id).exists()).map(|(_, pid)| pid);
        let pids: Vec<_> = processes_naming(data_dir).into_iter().chain(own).collect();
        pids.iter().for_each(|&pid| signal(pid, Signal::KILL));
        until("its processes are gone", || {
            pids.iter().all(|&pid| !crate::support::is_alive(pid)).then_some(())
        });
    }

    /// Until the cluster and the kernel agree on exactly `count` allocations. Returns their nodes.
    #[track_caller]
    pub fn until_exactly(&self, asked: usize, job: &str, count: usize) -> Vec<String> {
        until(&format!("exactly {count} of {job} run"), || {
            let (_, text) =
                self[asked].try_api("GET", &format!("/v1/job/{job}/allocations"), "")?;
            let mut listed: Vec<Value> = serde_json::from_str(&text).ok()?;
            listed.retain(|it| {
                !["complete", "failed", "lost"].contains(&it["ClientStatus"].as_str().unwrap())
            });
            listed.sort_by_key(|it| it["ID"].to_string());
            let text_of = |field: &'static str| {
                listed.iter().map(move |it| it[field].as_str().unwrap().to_owned())
            };
            let are_settled = listed
                .iter()
                .all(|it| it["ClientStatus"] == "running" && it["DesiredStatus"] == "run");
            let agree = self.processes(job).into_iter().map(|(id, _)| id).eq(text_of("ID"));
            (listed.len() == count && are_settled && agree).then(|| text_of("NodeName").collect())
        })
    }
}

/// For a job's group.
pub const ONE_ON_EACH: &str = "constraint {\n distinct_hosts = true\n }";

/// For a job's group: it goes to this node while it can.
pub fn preferring(node: &str) -> String {
    format!(
        "affinity {{\n attribute = \"${{node.unique.name}}\"\n value = \"{node}\"\n weight = 100\n }}\n"
    )
}
