//! One run of an agent on a machine. It has a runtime of its own, so that it can be killed whole.
//! Only one runs at any moment, and the seams ask which.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::executor::Executor;
use super::machine::Machine;
use super::network::Network;
use super::report;
use super::tasks::Tasks;
use crate::agent::daemon::Agent;
use crate::agent::mesh::Routers;
use crate::agent::simulation::world::START;
use crate::agent::{AgentError, AgentOptions};
use crate::model::Time;

static CURRENT: Mutex<Option<Arc<AgentProcess>>> = Mutex::new(None);

pub struct AgentProcess {
    pub machine: Arc<Machine>,
    pub network: Arc<Network>,
    pub tasks: Arc<Tasks>,
    pub runtime: Handle,
    /// The runtime's clock at the start, and the simulation's.
    started: (Instant, Duration),
    /// This is set once the agent has opened its files and started its node.
    pub agent: OnceLock<Arc<Agent>>,
    socket_routes: OnceLock<Router>,
    network_routes: OnceLock<Routers>,
}

/// Makes `Time::now` on this thread read the current machine's clock.
pub fn use_machine_clock() {
    Time::use_clock(|| AgentProcess::current().map_or(START, |it| it.wall_clock()));
}

impl AgentProcess {
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.lock().clone()
    }

    /// The time since the history began, by this process's monotonic clock.
    pub fn elapsed(&self) -> Duration {
        let _runtime = self.runtime.enter();
        self.started.1 + self.started.0.elapsed()
    }

    fn wall_clock(&self) -> Time {
        START + self.elapsed().into() + *self.machine.clock_error.lock()
    }

    /// A process that has lost its power still runs to the end of its turn, but to no effect.
    pub fn is_alive(&self) -> bool {
        !self.machine.disk.is_detached()
    }

    pub fn socket_routes(&self) -> Option<Router> {
        let agent = self.agent.get()?;
        Some(self.socket_routes.get_or_init(|| agent.socket_routes()).clone())
    }

    pub fn network_routes(&self) -> Option<&Routers> {
        let agent = self.agent.get()?;
        let mesh = agent.mesh.get()?;
        Some(self.network_routes.get_or_init(|| agent.network_routes(mesh)))
    }

    /// Runs `work` as this process.
    fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        *CURRENT.lock() = Some(self.clone());
        let result = work();
        *CURRENT.lock() = None;
        result
    }
}

/// The owner of a process, which gives it its turns.
pub struct RunningProcess {
    pub process: Arc<AgentProcess>,
    executor: Executor,
    main: Option<JoinHandle<Result<(), AgentError>>>,
}

impl RunningProcess {
    pub fn new(machine: Arc<Machine>, network: Arc<Network>, tasks: Arc<Tasks>) -> Self {
        let executor = Executor::new(use_machine_clock);
        let process = Arc::new(AgentProcess {
            runtime: executor.handle().clone(),
            started: (executor.block_on(async { Instant::now() }), report::now()),
            agent: OnceLock::new(),
            socket_routes: OnceLock::new(),
            network_routes: OnceLock::new(),
            machine,
            network,
            tasks,
        });
        Self { process, executor, main: None }
    }

    pub fn start_agent(&mut self, options: AgentOptions) {
        let data_dir = self.process.machine.data_dir.clone();
        let run = async move { crate::agent::run(&data_dir, options).await };
        self.main = Some(self.process.runtime.spawn(run));
    }

    /// Runs a command that works on the machine's files, without an agent.
    pub fn run_command<T>(self, command: impl Future<Output = T>) -> T {
        let result = self.process.enter(|| self.executor.block_on(command));
        self.kill();
        result
    }

    /// Lets the process run until this time of the simulation. Returns its result once it has ended.
    pub fn run_until(&mut self, time: Duration) -> Option<Result<(), AgentError>> {
        let (instant, since) = self.process.started;
        let turn = async { tokio::time::sleep_until(instant + (time - since)).await };
        self.process.enter(|| self.executor.block_on(turn));
        self.main.take_if(|main| main.is_finished())?.now_or_never().map(Result::unwrap)
    }

    /// The disk is detached meanwhile, because a killed process runs no destructors.
    pub fn kill(self) {
        let Self { process, executor, .. } = self;
        let disk = process.machine.disk.clone();
        disk.set_detached(true);
        process.enter(|| executor.kill());
        drop(process);
        disk.set_detached(false);
    }
}
