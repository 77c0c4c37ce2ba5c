//! All that the agent asks of the simulation. Outside one, each function does nothing or returns
//! `None`, and the agent uses the real thing.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};

use super::agent_process::AgentProcess;
use super::disk::DatabaseFile;
use super::driver::SimulatedDriver;
use crate::agent::daemon::Agent;
use crate::agent::mesh::{CallError, Caller};
use crate::agent::node::driver::Driver;

pub fn is_active() -> bool {
    AgentProcess::current().is_some()
}

/// From now on the simulation passes requests to the agent's routes.
pub fn agent_started(agent: &Arc<Agent>) {
    if let Some(process) = AgentProcess::current() {
        let _ = process.agent.set(agent.clone());
    }
}

/// Sends a request as the member with this public key, or anonymously. Check `is_active` first.
pub async fn send(
    key: Option<String>,
    address: &str,
    request: Request<Body>,
) -> Result<Response<Body>, CallError> {
    let sender = AgentProcess::current().unwrap();
    sender.network.clone().call(sender, key.map(Caller), address, request).await
}

pub fn database_file(path: &Path) -> Option<io::Result<DatabaseFile>> {
    Some(AgentProcess::current()?.machine.disk.open_database(path))
}

pub fn driver() -> Option<Arc<dyn Driver>> {
    let process = AgentProcess::current()?;
    Some(Arc::new(SimulatedDriver {
        machine: process.machine.clone(),
        tasks: process.tasks.clone(),
    }))
}

pub fn boot_id() -> Option<String> {
    Some(format!("boot-{}", AgentProcess::current()?.machine.booted_at.lock().as_millis()))
}

pub fn uptime() -> Option<Duration> {
    let process = AgentProcess::current()?;
    let booted_at = *process.machine.booted_at.lock();
    Some(process.elapsed().saturating_sub(booted_at))
}

/// Whether Raft takes every snapshot that it is offered, and keeps hardly any log behind it. No
/// history is long enough to send a snapshot otherwise.
pub fn compacts_early() -> bool {
    AgentProcess::current().is_some_and(|it| it.machine.compacts_early)
}
