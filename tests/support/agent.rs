//! An agent in the foreground that a test may kill, and the jobs that it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use trueup::testing::{
    Background, CommandOutput, PortRange, agent_settings, binary, output_of, signal, until,
    until_true,
};

use super::blocks::{NO_RESCHEDULE, NO_RESTARTS};
use super::fault_proxy::FaultProxy;
use super::http;

const NOBODY: u32 = 65534;

#[derive(Clone, Debug)]
pub struct Alloc(pub Value);

impl Alloc {
    pub fn id(&self) -> &str {
        self.0["ID"].as_str().unwrap()
    }

    pub fn status(&self) -> &str {
        self.0["ClientStatus"].as_str().unwrap()
    }

    pub fn description(&self) -> &str {
        self.0["ClientDescription"].as_str().unwrap()
    }

    pub fn healthy(&self) -> Option<bool> {
        self.0["DeploymentStatus"]["Healthy"].as_bool()
    }

    pub fn task(&self, name: &str) -> &Value {
        &self.0["TaskStates"][name]
    }

    /// Lists the task's events, one to a line, such as "Terminated: Exited with code 3".
    pub fn events(&self, task: &str) -> String {
        let events = self.task(task)["Events"].as_array().into_iter().flatten();
        let text = |field: &Value| field.as_str().unwrap().to_owned();
        events
            .map(|it| format!("{}: {}\n", text(&it["Type"]), text(&it["DisplayMessage"])))
            .collect()
    }
}

/// How an [`Agent`] is set up. `client` goes inside the `client` block of its settings, and
/// `plugins` after that block.
#[derive(Default)]
pub struct AgentOptions {
    pub client: String,
    pub plugins: String,
    pub env: Vec<(&'static str, String)>,
    /// Runs the agent as `nobody` if the tests run as root.
    pub unprivileged: bool,
    /// A folder to mount a `tmpfs` on, and its options.
    pub disk: Option<(&'static str, &'static str)>,
}

pub struct Agent {
    folder: TempDir,
    setup: AgentOptions,
    process: Option<Child>,
    api: reqwest::Client,
    pub ports: PortRange,
}

impl Agent {
    pub fn start() -> Self {
        Self::start_with(AgentOptions::default())
    }

    pub fn start_with_docker(config: &str) -> Self {
        let plugins = format!("plugin \"docker\" {{\n config {{\n{config}\n}}\n}}");
        Self::start_with(AgentOptions { plugins, ..AgentOptions::default() })
    }

    pub fn start_with(mut setup: AgentOptions) -> Self {
        // The binary is linked into a folder that `nobody` can reach. Across file systems it is
        // copied by `cp`: a file that this process writes can stay open in a child that another
        // test is starting, and then cannot be run.
        let folder = tempfile::tempdir().unwrap();
        let (built, own) = (binary(), folder.path().join("trueup"));
        setup.unprivileged &= rustix::process::geteuid().is_root();
        if fs::hard_link(built, &own).is_err() {
            output_of(Command::new("cp").arg(built).arg(own));
        }
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let api =
            http::builder().unix_socket(folder.path().join("data/agent.sock")).build().unwrap();
        let mut agent = Self { folder, setup, process: None, api, ports: PortRange::reserve() };
        let settings = agent_settings(&agent.ports, &agent.setup.client, &agent.setup.plugins);
        fs::write(agent.path("agent.hcl"), settings).unwrap();
        if let Some((folder, options)) = agent.setup.disk {
            fs::create_dir_all(agent.path(folder)).unwrap();
            let mount = ["-t", "tmpfs", "-o", options, "tmpfs"];
            output_of(Command::new("mount").args(mount).arg(agent.path(folder)));
            fs::set_permissions(agent.path("data"), fs::Permissions::from_mode(0o700)).unwrap();
        }
        agent.start_again();
        agent
    }

    /// Returns a path in a folder that tasks may write to as well. The data folder is `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn alloc_path(&self, alloc: &Alloc, name: &str) -> PathBuf {
        self.path("data/alloc").join(alloc.id()).join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("trueup"));
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command.envs(
            ["PATH", "DOCKER_HOST"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.env("HOME", self.folder.path()).env("TRUEUP_DATA_DIR", self.path("data"));
        command.envs(self.setup.env.clone());
        if self.setup.unprivileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    #[track_caller]
    pub fn trueup(&self, arguments: &[&str]) -> CommandOutput {
        Background::start(&mut self.command(arguments)).finish()
    }

    /// Starts the agent without waiting for it.
    pub fn spawn(&mut self) {
        let log =
            fs::File::options().create(true).append(true).open(self.path("agent.out")).unwrap();
        let mut command = self.command(&["agent", "--config", "agent.hcl"]);
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub fn start_again(&mut self) {
        self.spawn();
        self.until_it_answers();
    }

    pub fn until_it_answers(&mut self) {
        until_true("the agent answers", || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "the agent ended");
            http::text(self.request("GET", "/v1/nodes")).is_ok()
        });
    }

    pub fn pid(&self) -> Option<i32> {
        self.process.as_ref().map(|it| it.id() as i32)
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Kills a supervisor of this agent, or a process of one of its tasks, and no other.
    #[track_caller]
    pub fn kill_process(&self, pid: i32) {
        assert!(self.processes().contains(&pid), "process {pid} is not this agent's");
        signal(pid, Signal::KILL);
    }

    pub fn request(&self, method: &str, route: &str) -> reqwest::RequestBuilder {
        self.api.request(method.parse().unwrap(), format!("http://agent{route}"))
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        serde_json::from_str(&http::text(self.request("GET", route)).unwrap()).unwrap()
    }

    /// Writes a job of one group, `g`, and returns the file's name.
    pub fn write(&self, name: &str, header: &str, group: &[&str]) -> String {
        let file = format!("{name}.nomad.hcl");
        let text =
            format!("job {name:?} {{\n{header}\n group \"g\" {{\n{}\n}}\n}}\n", group.join("\n"));
        fs::write(self.path(&file), text).unwrap();
        file
    }

    /// Submits a job, and does not wait for it.
    #[track_caller]
    pub fn submit(&self, name: &str, header: &str, group: &[&str]) {
        self.trueup(&["apply", "--local", "--detach", &self.write(name, header, group)]).exits(0);
    }

    #[track_caller]
    pub fn service(&self, name: &str, group: &[&str]) {
        self.submit(name, "update { min_healthy_time = \"0s\" }", group);
    }

    /// Runs a batch job to its end, without restarts or rescheduling.
    #[track_caller]
    pub fn batch(&self, name: &str, group: &[&str]) -> Alloc {
        self.submit(
            name,
            &format!("type = \"batch\"\n{NO_RESCHEDULE}"),
            &[&[NO_RESTARTS], group].concat(),
        );
        self.ended(name)
    }

    /// The output of a batch job's task `t`, which must succeed.
    #[track_caller]
    pub fn output(&self, name: &str, group: &[&str]) -> String {
        let alloc = self.batch(name, group);
        assert_eq!(
            alloc.status(),
            "complete",
            "{}{}",
            alloc.events("t"),
            self.log(&alloc, "t", "stderr")
        );
        self.log(&alloc, "t", "stdout")
    }

    pub fn stop(&self, job: &str) {
        http::text(self.request("DELETE", &format!("/v1/job/{job}"))).unwrap();
    }

    /// Lists the allocations of the job and its children, oldest first.
    pub fn allocs(&self, job: &str) -> Vec<Alloc> {
        let mut all = self.get("/v1/allocations").as_array().unwrap().clone();
        all.retain(|alloc| alloc["JobID"].as_str().unwrap().split('/').next() == Some(job));
        all.sort_by_key(|alloc| alloc["CreateIndex"].as_u64());
        all.into_iter().map(Alloc).collect()
    }

    /// Waits until `holds` is true of the job's newest allocation, and returns that allocation.
    #[track_caller]
    pub fn alloc(&self, job: &str, holds: impl Fn(&Alloc) -> bool) -> Alloc {
        until(&format!("{job} is as expected"), || self.allocs(job).pop().filter(&holds))
    }

    #[track_caller]
    pub fn running(&self, job: &str) -> Alloc {
        self.alloc(job, |it| it.status() == "running")
    }

    #[track_caller]
    pub fn healthy(&self, job: &str) -> Alloc {
        let alloc = self.alloc(job, |it| it.healthy().is_some());
        assert_eq!(alloc.healthy(), Some(true), "{}", alloc.description());
        alloc
    }

    #[track_caller]
    pub fn ended(&self, job: &str) -> Alloc {
        self.alloc(job, |it| matches!(it.status(), "complete" | "failed"))
    }

    /// The allocation's first port.
    pub fn port(&self, alloc: &Alloc) -> u16 {
        let whole = self.get(&format!("/v1/allocation/{}", alloc.id()));
        serde_json::from_value(whole["AllocatedResources"]["Shared"]["Ports"][0]["Value"].clone())
            .unwrap()
    }

    pub fn log(&self, alloc: &Alloc, task: &str, stream: &str) -> String {
        let route =
            format!("/v1/client/fs/logs/{}?task={task}&type={stream}&plain=true", alloc.id());
        http::text(self.request("GET", &route)).unwrap()
    }

    /// Waits until the task has printed a whole line, and returns that line.
    #[track_caller]
    pub fn first_line(&self, alloc: &Alloc, task: &str) -> String {
        until("the task prints a line", || {
            Some(self.log(alloc, task, "stdout").split_once('\n')?.0.to_owned())
        })
    }

    /// The ids of this agent's containers.
    pub fn containers(&self) -> Vec<String> {
        let filter = format!("label=trueup.data_dir={}", self.path("data").display());
        let listed =
            Command::new("docker").args(["ps", "--all", "--quiet", "--filter", &filter]).output();
        listed.map_or(Vec::new(), |it| {
            String::from_utf8_lossy(&it.stdout).lines().map(String::from).collect()
        })
    }

    pub fn mounts(&self) -> Vec<PathBuf> {
        mounts_below(self.folder.path())
    }

    /// This agent's supervisors, and the processes of its tasks.
    pub fn processes(&self) -> Vec<i32> {
        let records = self.path("data/node/allocs");
        let is_ours = |process: &procfs::process::Process| {
            let supervises = process.stat().is_ok_and(|it| it.comm == "trueup-task")
                && process
                    .cmdline()
                    .is_ok_and(|it| it.get(2).is_some_and(|it| self.path("data") == Path::new(it)));
            let alloc = process
                .environ()
                .ok()
                .and_then(|mut env| env.remove(std::ffi::OsStr::new("NOMAD_ALLOC_ID")));
            supervises || alloc.is_some_and(|id| id.len() == 36 && records.join(id).exists())
        };
        procfs::process::all_processes()
            .unwrap()
            .flatten()
            .filter(is_ours)
            .map(|it| it.pid)
            .collect()
    }

    /// The processes that answer DNS for this agent's tasks.
    pub fn resolvers(&self) -> Vec<i32> {
        let is_resolver = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "trueup-dns\n")
        };
        trueup::testing::processes_naming(&self.path("data"))
            .into_iter()
            .filter(is_resolver)
            .collect()
    }

    pub fn cgroups(&self) -> Vec<PathBuf> {
        let parents = ["", "memory", "cpu", "cpuacct", "cpuset"]
            .map(|it| format!("/sys/fs/cgroup/{it}/trueup"));
        let all = parents.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let is_ours = |name: &str| {
            name.get(..36).is_some_and(|id| self.path("data/node/allocs").join(id).exists())
        };
        all.filter(|it| is_ours(&it.file_name().to_string_lossy())).map(|it| it.path()).collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", fs::read_to_string(self.path("agent.out")).unwrap_or_default());
            println!("{:?}", http::text(self.request("GET", "/v1/allocations")));
        }
        // If any of the following fails, the folder may have a mount below it, and must not be
        // deleted.
        self.folder.disable_cleanup(true);
        self.kill();
        for container in self.containers() {
            let _ = Command::new("docker").args(["rm", "--force", &container]).output();
        }
        until_true("the tasks are gone", || {
            let left = self.processes();
            left.iter().for_each(|&pid| signal(pid, Signal::KILL));
            left.is_empty() && self.cgroups().iter().all(|cgroup| fs::remove_dir(cgroup).is_ok())
        });
        // It then takes its addresses off the machine, and ends.
        let _ = fs::remove_file(self.path("data/node/dns/settings.json"));
        until_true("the resolver is gone", || self.resolvers().is_empty());
        unmount_and_release(&mut self.folder);
    }
}

/// Starts an agent that reaches the engine through a proxy. The returned folder holds the proxy's
/// socket.
pub fn agent_behind_proxy(config: &str) -> (Agent, FaultProxy, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let engine = FaultProxy::in_front_of_engine(&folder.path().join("engine.sock"));
    (
        Agent::start_with_docker(&format!("endpoint = {:?}\n{config}", engine.address)),
        engine,
        folder,
    )
}

fn mounts_below(folder: &Path) -> Vec<PathBuf> {
    let table: procfs::process::MountInfos =
        procfs::FromRead::from_file("/proc/thread-self/mountinfo").unwrap();
    table.into_iter().map(|it| it.mount_point).filter(|it| it.starts_with(folder)).collect()
}

/// Unmounts everything below the folder, and lets the folder be deleted only if that succeeded.
pub fn unmount_and_release(folder: &mut TempDir) {
    for mounted in mounts_below(folder.path()).iter().rev() {
        let _ = rustix::mount::unmount(mounted, rustix::mount::UnmountFlags::DETACH);
    }
    folder.disable_cleanup(!mounts_below(folder.path()).is_empty());
}
