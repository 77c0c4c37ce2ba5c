//! Plays each history in a process of its own: this test binary, started again.
//!
//! tokio mixes a counter of the whole process into its random numbers, so only a fresh process
//! repeats a run. It also turns an agent that spins, hangs or exhausts memory into a verdict.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::agent_process::{AgentProcess, use_machine_clock};
use super::history::History;
use super::planted::Fault;
use super::report::{self, Check, VERDICT_PREFIX, Violation};
use super::{actions, system_calls};

const ORDER_VARIABLE: &str = "TRUEUP_SIMULATION";
/// The test that calls `play_if_asked`.
const ENTRY: &str = "agent::simulation::cluster::tests::every_cluster_keeps_the_invariants";
const CPU_SECONDS: u64 = 120;
const WALL_SECONDS: u32 = 900;
const MEMORY_BYTES: u64 = 2 << 30;
const STACK_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Order {
    history: History,
    planted: Option<Fault>,
    folder: PathBuf,
}

pub struct Outcome {
    pub trace: String,
    pub violation: Option<Violation>,
}

pub fn play(history: &History, planted: Option<Fault>) -> Outcome {
    let folder = tempfile::Builder::new().prefix("trueup-").tempdir_in("/dev/shm").unwrap();
    let order = Order { history: history.clone(), planted, folder: folder.path().to_owned() };
    // With more threads, the test harness would write into the trace of a run that is slow.
    let output = Command::new("/proc/self/exe")
        .args([ENTRY, "--exact", "--nocapture", "--quiet", "--test-threads=1"])
        .env_clear()
        .env(ORDER_VARIABLE, serde_json::to_string(&order).unwrap())
        .output()
        .unwrap();
    let trace = String::from_utf8_lossy(&output.stdout).replace(order.folder.to_str().unwrap(), "");
    let violation = match trace.lines().find_map(|line| line.strip_prefix(VERDICT_PREFIX)) {
        Some(verdict) => serde_json::from_str(verdict).unwrap(),
        None => Some(Violation {
            check: Check::AgentStaysUp,
            detail: format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)),
        }),
    };
    Outcome { trace, violation }
}

/// In a process that `play` has started, this plays the history and never returns.
pub fn play_if_asked() {
    let Ok(order) = std::env::var(ORDER_VARIABLE) else { return };
    let Order { history, planted, folder } = serde_json::from_str(&order).unwrap();
    confine();
    trace_agent_logs();
    // tokio would catch a task's panic, and the agent might limp on.
    std::panic::set_hook(Box::new(|panic| report::violated(Check::AgentStaysUp, panic)));
    planted.into_iter().for_each(Fault::plant);
    system_calls::seed_getrandom(history.seed);
    let simulate = move || {
        fastrand::seed(history.seed);
        use_machine_clock();
        actions::play(&folder, &history);
        report::finish(None);
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(simulate).unwrap().join().unwrap();
}

/// Without capabilities, a node that runs as root mounts nothing, like any other user's.
fn confine() {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .unwrap();
    let limits =
        [(Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)];
    for (resource, limit) in limits {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    nix::unistd::alarm::set(WALL_SECONDS);
}

struct TraceWriter;

impl Write for TraceWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(process) = AgentProcess::current().filter(|it| it.is_alive()) {
            let text = String::from_utf8_lossy(line);
            report::trace(format_args!("    {}: {}", process.machine.name, text.trim()));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn trace_agent_logs() {
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false);
    tracing_subscriber::registry()
        .with(lines.with_writer(|| TraceWriter))
        .with(Targets::new().with_target("trueup", LevelFilter::INFO))
        .init();
}
