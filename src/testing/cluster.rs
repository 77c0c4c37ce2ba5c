//! A cluster of agents, and jobs whose processes can be counted from outside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::lease::Lease;
use super::machine::Machine;
use super::process::{is_alive, processes_naming, signal};
use super::wait::until;

/// A heartbeat grace that is short, so that tests of lost nodes end soon.
pub const GRACE_SECONDS: u64 = 3;

pub struct Cluster {
    pub machines: Vec<Machine>,
    pub grace_seconds: u64,
    /// The first three octets of its machines' addresses.
    pub subnet: String,
    programs: TempDir,
    _subnet_lease: Lease,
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
    /// Makes a cluster without machines. Its heartbeat grace is too long for a node to be lost by
    /// chance.
    pub fn empty() -> Self {
        let lease = Lease::take("loopback subnets", 200 * 256);
        let [high, low] = lease.number.to_be_bytes();
        let programs = tempfile::Builder::new().prefix("trueup-test-").tempdir().unwrap();
        Self {
            machines: Vec::new(),
            grace_seconds: 30,
            subnet: format!("127.{}.{low}", 20 + high),
            programs,
            _subnet_lease: lease,
        }
    }

    /// Starts a cluster of this many servers and workers.
    pub fn of(servers: usize, workers: usize) -> Self {
        Self::empty().started(servers, workers)
    }

    /// Like [`Self::of`], but a silent node counts as lost after [`GRACE_SECONDS`].
    pub fn with_short_grace(servers: usize, workers: usize) -> Self {
        Self { grace_seconds: GRACE_SECONDS, ..Self::empty() }.started(servers, workers)
    }

    /// Adds a machine without starting its agent. Machines are called m0, m1 and so on.
    pub fn add(&mut self) -> &mut Machine {
        let nth = self.machines.len();
        let address = format!("{}.{}:4646", self.subnet, nth + 1);
        self.machines.push(Machine::new(&format!("m{nth}"), address, self.grace_seconds));
        &mut self.machines[nth]
    }

    /// Starts the servers and then the workers, adding those that are not there yet.
    pub fn started(mut self, servers: usize, workers: usize) -> Self {
        while self.machines.len() < servers + workers {
            self.add();
        }
        self[0].listen(&[]);
        (1..servers + workers).for_each(|nth| self.join(nth, 0, nth < servers));
        self.until_all_alive(0, servers, workers);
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
    pub fn until_all_alive(&self, asked: usize, servers: usize, workers: usize) {
        until(&format!("{servers} servers vote and {workers} workers are alive"), || {
            let members = self[asked].members()?;
            let alive = |kinds: &[&str]| {
                let is_one = |it: &&Value| {
                    it["Alive"] == true
                        && it["Name"] != ""
                        && kinds.contains(&it["Part"].as_str().unwrap())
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

    /// Returns a service job whose tasks print their node's name and sleep. `group` goes inside its
    /// group.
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

    /// Writes a job file to the source that all the machines share, and returns that source's path.
    pub fn declare(&self, name: &str, job: &str) -> String {
        let source = self.programs.path().join("source");
        fs::create_dir_all(&source).unwrap();
        fs::write(self.programs.path().join("temporary"), job).unwrap();
        fs::rename(
            self.programs.path().join("temporary"),
            source.join(format!("{name}.nomad.hcl")),
        )
        .unwrap();
        source.to_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn apply(&self, on: usize, name: &str, count: usize, group: &str) {
        self[on].ok(&["apply", "--local", &self.declare(name, &self.job(name, count, 1, group))]);
    }

    /// Lists the job's processes from `/proc`, each with its allocation's id.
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

    /// Kills the machine's agent, its supervisors and its tasks of `jobs`, as a power cut would.
    pub fn power_off(&mut self, nth: usize, jobs: &[&str]) {
        self[nth].kill();
        let data_dir = &self[nth].data_dir;
        let tasks = jobs.iter().flat_map(|job| self.processes(job));
        let own =
            tasks.filter(|(id, _)| data_dir.join("alloc").join(id).exists()).map(|(_, pid)| pid);
        let pids: Vec<_> = processes_naming(data_dir).into_iter().chain(own).collect();
        pids.iter().for_each(|&pid| signal(pid, Signal::KILL));
        until("its processes are gone", || pids.iter().all(|&pid| !is_alive(pid)).then_some(()));
    }

    /// Waits until the cluster and `/proc` agree on exactly `count` allocations, and returns their
    /// nodes.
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

/// A block for a job's group that allows one allocation on each node.
pub const ONE_ON_EACH: &str = "constraint {\n distinct_hosts = true\n }";

/// Returns a block for a job's group that places it on this node whenever that is possible.
pub fn preferring(node: &str) -> String {
    format!(
        "affinity {{\n attribute = \"${{node.unique.name}}\"\n value = \"{node}\"\n weight = 100\n }}\n"
    )
}
