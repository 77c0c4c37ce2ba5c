//! The simulated cluster, and the loop that advances it. In each tick every agent has a turn, in
//! random order, in which its own clock moves on by the tick.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::oneshot::error::TryRecvError;

use super::agent_process::RunningProcess;
use super::machine::{HEARTBEAT_GRACE_SECONDS, Machine};
use super::network::Network;
use super::observer::Observer;
use super::operator::{Call, Reply};
use super::registers::Registers;
use super::report::{Check, now, set_now, trace, violated};
use super::tasks::Tasks;
use crate::agent::mesh::Invitation;
use crate::agent::simulation::jobs::{JobBuilder, SECOND};
use crate::agent::{AgentError, AgentOptions};
use crate::api::{ClusterStatus, ListenRequest, MemberKind, MemberStatus};
use crate::model::{Nanos, NodeId};

/// A round trip takes up to two ticks, and Raft needs it to be well under 200 ms.
pub const LONGEST_TICK: Duration = Duration::from_millis(50);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const WRITE_BACK_INTERVAL: Duration = Duration::from_secs(30);
const ACCESSES_PER_SECOND: f64 = 1.5;
/// How long a service manager waits before it starts an agent that has failed.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a cluster without faults may take for anything that it must do.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Something that is to happen later, such as the end of a fault.
type Event = Box<dyn FnOnce(&mut World)>;

pub struct Host {
    pub machine: Arc<Machine>,
    pub node: NodeId,
    pub running: Option<RunningProcess>,
    /// The files that a fault has damaged, with what the operator's backup has for each.
    pub backups: Vec<(PathBuf, Vec<u8>)>,
    /// The agent has been asked to stop.
    pub is_stopping: bool,
    /// How long the servers have been able to work without hearing from this machine.
    missed_for: Duration,
}

pub struct World {
    pub root: PathBuf,
    pub hosts: Vec<Host>,
    pub network: Arc<Network>,
    pub tasks: Arc<Tasks>,
    pub registers: Registers,
    pub tick: Duration,
    /// While this is set, clients read and write variables.
    pub has_clients: bool,
    /// The jobs that are to run in the end.
    pub declared: BTreeMap<&'static str, JobBuilder>,
    pub last_version: u64,
    events: Vec<(Duration, Event)>,
    pub observer: Observer,
}

impl World {
    /// Starts the first server, and has the other machines join it.
    pub fn new(root: &Path, servers: usize, workers: usize) -> Self {
        let host = |number| Host {
            machine: Arc::new(Machine::new(root, number, number < servers)),
            node: NodeId::default(),
            running: None,
            backups: Vec::new(),
            is_stopping: false,
            missed_for: Duration::ZERO,
        };
        let mut world = Self {
            root: root.to_owned(),
            hosts: (0..servers + workers).map(host).collect(),
            network: Arc::default(),
            tasks: Arc::default(),
            registers: Registers::default(),
            tick: LONGEST_TICK,
            has_clients: false,
            declared: BTreeMap::new(),
            last_version: 0,
            events: Vec::new(),
            observer: Observer::default(),
        };
        world.start_agent(0);
        (1..world.hosts.len()).for_each(|number| world.join(number));
        world.wait_until_whole();
        for number in 0..world.hosts.len() {
            let process = &world.hosts[number].running.as_ref().unwrap().process;
            world.hosts[number].node = process.agent.get().unwrap().node_id.clone();
        }
        world
    }

    pub fn servers(&self) -> Vec<usize> {
        (0..self.hosts.len()).filter(|it| self.hosts[*it].machine.is_server).collect()
    }

    pub fn new_process(&self, number: usize) -> RunningProcess {
        let machine = self.hosts[number].machine.clone();
        RunningProcess::new(machine, self.network.clone(), self.tasks.clone())
    }

    /// Does nothing if the agent runs already.
    pub fn start_agent(&mut self, number: usize) {
        if self.hosts[number].running.is_none() {
            self.launch(number, None);
        }
    }

    /// Starts the agent with a new invitation from the first server.
    pub fn join(&mut self, number: usize) {
        let invite = json!({"Server": self.hosts[number].machine.is_server, "TTL": 3600 * SECOND});
        let invitation =
            self.insist_at(|_| 0, |_| Call::post("/v1/trueup/cluster/invitations", invite.clone()));
        self.launch(number, Some(invitation.as_str().unwrap().parse().unwrap()));
    }

    fn launch(&mut self, number: usize, join: Option<Invitation>) {
        // The agent binds a real port, which nothing connects to.
        let advertise = Some(self.hosts[number].machine.address());
        let listen = ListenRequest { listen: "127.0.0.1:0".to_owned(), advertise };
        let mut running = self.new_process(number);
        running.start_agent(AgentOptions {
            settings_file: None,
            listen: Some(listen).filter(|_| self.hosts.len() > 1),
            join,
            certificate_lifetime: Some(Nanos::from_hours(30 * 24)),
        });
        self.network.attach(&running.process);
        self.hosts[number].running = Some(running);
    }

    pub fn kill_agent(&mut self, number: usize) {
        self.hosts[number].is_stopping = false;
        if let Some(running) = self.hosts[number].running.take() {
            running.kill();
        }
    }

    pub fn cut_power(&mut self, number: usize) {
        self.kill_agent(number);
        let machine = &self.hosts[number].machine;
        trace(format_args!("{} loses its power", machine.name));
        *machine.booted_at.lock() = now();
        machine.disk.lose_unsynced_writes(machine.data_dir.path());
        self.network.power_off(machine.address());
        self.tasks.cut_power(number);
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.events.push((now() + delay, Box::new(event)));
    }

    /// Runs until every fault has ended.
    pub fn outlast_faults(&mut self) {
        let began = now();
        while !self.events.is_empty() {
            if now() > began + PATIENCE {
                violated(Check::AgentStaysUp, "an agent keeps failing");
            }
            self.advance();
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = now() + span;
        while now() < end {
            self.advance();
        }
    }

    pub fn advance(&mut self) {
        if self.has_clients && fastrand::f64() < ACCESSES_PER_SECOND * self.tick.as_secs_f64() {
            self.send(self.registers.any_access());
        }
        let (start, end) = (now(), now() + self.tick);
        let mut order: Vec<_> = (0..self.hosts.len()).collect();
        fastrand::shuffle(&mut order);
        order.into_iter().for_each(|number| self.give_turn(number, end));
        let processes = self.hosts.iter().filter_map(|it| it.running.as_ref());
        for server in processes.filter_map(|it| it.process.agent.get()?.server.as_ref()) {
            server.read(|state| self.observer.trace_changes(state));
        }
        set_now(end);
        self.note_who_is_missed();
        self.tasks.advance();
        let is_due = |every: Duration| {
            start.as_millis() / every.as_millis() < end.as_millis() / every.as_millis()
        };
        if is_due(CHECK_INTERVAL) {
            self.tasks.check();
        }
        if is_due(WRITE_BACK_INTERVAL) {
            let machines = self.hosts.iter().map(|it| &it.machine);
            machines.for_each(|it| it.disk.write_back(it.data_dir.path()));
        }
        while let Some(due) = self.events.iter().position(|(at, _)| *at <= end) {
            self.events.remove(due).1(self);
        }
    }

    fn give_turn(&mut self, number: usize, end: Duration) {
        let Some(running) = &mut self.hosts[number].running else { return };
        let result = running.run_until(end);
        if !running.process.is_alive() {
            self.cut_power(number);
        } else if let Some(result) = result {
            let is_refusal = self.judge_exit(number, result);
            self.kill_agent(number);
            if is_refusal {
                self.mend_files(number);
            }
        } else {
            return;
        }
        self.after(RESTART_DELAY, move |world| world.start_agent(number));
    }

    /// An agent may end when it is asked to, and refuse to start on a full disk or a damaged file.
    /// Returns whether it has refused a damaged file.
    fn judge_exit(&self, number: usize, result: Result<(), AgentError>) -> bool {
        let Host { machine, backups, is_stopping, running, .. } = &self.hosts[number];
        let has_started = running.as_ref().unwrap().process.agent.get().is_some();
        let said = result.as_ref().map_or_else(ToString::to_string, |()| "done".to_owned());
        let ending = format!("{} ends: {said}", machine.name);
        trace(&ending);
        match result {
            Ok(()) if *is_stopping => false,
            Err(_) if !backups.is_empty() => {
                if !backups.iter().any(|(file, _)| said.contains(file.to_str().unwrap())) {
                    violated(Check::RefusalNamesTheFile, ending);
                }
                true
            }
            Err(_) if !has_started && said.contains("No space left") => false,
            _ => violated(Check::AgentStaysUp, ending),
        }
    }

    /// Tells `tasks` which machines the servers may rightly give up, from the faults alone.
    fn note_who_is_missed(&mut self) {
        let is_up = |host: &Host| host.running.is_some() && !host.is_stopping;
        let servers = || self.hosts.iter().filter(|it| it.machine.is_server);
        let is_majority = |count: usize| 2 * count > servers().count();
        let may_have_quorum = is_majority(servers().filter(|it| it.running.is_some()).count());
        let writers = servers().filter(|it| is_up(it) && !it.machine.disk.is_full());
        let is_healthy = self.network.is_healthy();
        if !is_healthy || !is_majority(writers.count()) {
            self.tasks.note_no_quorum();
        }
        for host in &mut self.hosts {
            let is_heard = is_up(host) && is_healthy && !host.machine.disk.is_full();
            host.missed_for = match is_heard {
                // It takes a moment to be heard again, so two faults in a row count as one.
                true => host.missed_for.saturating_sub(self.tick),
                false if may_have_quorum => host.missed_for + self.tick,
                false => host.missed_for,
            };
            if !is_heard && host.missed_for.as_secs() >= HEARTBEAT_GRACE_SECONDS / 3 {
                self.tasks.note_out_of_touch(host.machine.number);
            }
        }
    }

    fn any_server(&self) -> usize {
        let mut servers = self.servers();
        servers.retain(|it| self.hosts[*it].running.is_some());
        fastrand::choice(servers).unwrap_or_default()
    }

    /// Sends the call to any server that runs, and does not wait for the reply.
    pub fn send(&self, call: Call) {
        if let Some(running) = &self.hosts[self.any_server()].running {
            call.send(&running.process);
        }
    }

    pub fn ask(&mut self, number: usize, call: Call) -> Option<Reply> {
        let mut reply = call.send(&self.hosts[number].running.as_ref()?.process);
        loop {
            self.advance();
            match reply.try_recv() {
                Err(TryRecvError::Empty) => {}
                result => return result.ok(),
            }
        }
    }

    /// Repeats a call until a server accepts it, which it must once there are no faults.
    pub fn insist(&mut self, call: impl Fn(&Self) -> Call) -> Value {
        self.insist_at(Self::any_server, call)
    }

    pub fn insist_at(
        &mut self,
        at: impl Fn(&Self) -> usize,
        call: impl Fn(&Self) -> Call,
    ) -> Value {
        let began = now();
        loop {
            let number = at(self);
            let reply = self.ask(number, call(self));
            match reply.map(|it| (it.status.as_u16(), it.body)) {
                Some((200..300, body)) => return body,
                Some((404, _)) => return Value::Null,
                refusal if now() > began + PATIENCE => {
                    let name = &self.hosts[number].machine.name;
                    violated(Check::ReachesDeclaredState, format!("{name} answers {refusal:?}"));
                }
                _ => self.run_for(RETRY_DELAY),
            }
        }
    }

    /// Waits until the cluster says that every member is alive, and that every server votes.
    pub fn wait_until_whole(&mut self) {
        let began = now();
        loop {
            let status = self.insist(|_| Call::get("/v1/trueup/cluster"));
            let known: ClusterStatus = serde_json::from_value(status.clone()).unwrap();
            let is_whole = |it: &&MemberStatus| {
                it.alive == Some(true) && !it.name.is_empty() && it.kind != MemberKind::Learner
            };
            let whole = known.members.iter().filter(is_whole).count();
            if known.problem.is_none() && whole == self.hosts.len() {
                return;
            }
            if now() > began + PATIENCE {
                violated(Check::ReachesDeclaredState, format!("the cluster stays at {status}"));
            }
            self.run_for(RETRY_DELAY);
        }
    }
}
