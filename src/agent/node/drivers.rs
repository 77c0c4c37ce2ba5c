//! The node's drivers, and whether each can be used now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::settings::Settings;
use crate::agent::node::driver::{
    Confinement, ContainerOwner, Driver, Engine, EngineKind, ForkServer, ProcessDriver,
};
#[cfg(test)]
use crate::agent::simulation::seams;
use crate::model::{DriverInfo, Node};

/// A hung engine delays the agent's start by this long. A slow engine is found a moment later.
const STARTUP_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const QUICK_PROBE_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Drivers {
    raw_exec: Arc<ProcessDriver>,
    exec: Arc<ProcessDriver>,
    engines: [Arc<Engine>; 2],
    /// The drivers that can never be used on this node, each with the reason.
    disabled: BTreeMap<&'static str, String>,
    /// Each engine's version, or the reason why it cannot be reached.
    versions: Mutex<BTreeMap<&'static str, Result<String, String>>>,
}

impl Drivers {
    pub fn new(settings: &Settings, owner: ContainerOwner) -> Self {
        let allow_privileged = settings.exec_allow_privileged;
        let fork_server = Arc::new(ForkServer::new(owner.data_dir.clone()));
        let process = |confinement| {
            Arc::new(ProcessDriver {
                confinement,
                allow_privileged,
                fork_server: fork_server.clone(),
            })
        };
        let engines =
            [(EngineKind::Docker, &settings.docker), (EngineKind::Podman, &settings.podman)];
        let turned_off = (settings.raw_exec_enabled == Some(false))
            .then(|| "the agent's settings turn raw_exec off".into());
        let disabled =
            [("raw_exec", turned_off), ("exec", ProcessDriver::why_isolation_is_unavailable())];
        Self {
            raw_exec: process(Confinement::None),
            exec: process(Confinement::Isolated),
            engines: engines.map(|(kind, settings)| {
                Arc::new(Engine::new(kind, settings.clone(), owner.clone()))
            }),
            disabled: disabled.into_iter().filter_map(|(name, why)| Some((name, why?))).collect(),
            versions: Mutex::default(),
        }
    }

    /// Also returns a disabled driver, because its tasks may still have to be stopped.
    pub fn get(&self, name: &str) -> Option<Arc<dyn Driver>> {
        #[cfg(test)]
        if let Some(driver) = seams::driver() {
            return Some(driver);
        }
        match name {
            "raw_exec" => Some(self.raw_exec.clone()),
            "exec" => Some(self.exec.clone()),
            _ => Some(self.engine(name)?),
        }
    }

    pub fn engine(&self, name: &str) -> Option<Arc<Engine>> {
        self.engines.iter().find(|engine| engine.kind.driver_name() == name).cloned()
    }

    pub fn engines(&self) -> &[Arc<Engine>] {
        &self.engines
    }

    /// Fails with the reason if the driver is disabled on this node.
    pub fn check_enabled(&self, name: &str) -> Result<(), String> {
        #[cfg(test)]
        if seams::is_active() {
            return Ok(());
        }
        self.disabled.get(name).cloned().map_or(Ok(()), Err)
    }

    pub async fn probe_all(&self) {
        let probes = self.engines.iter().map(|engine| self.probe(engine, STARTUP_PROBE_TIMEOUT));
        futures_util::future::join_all(probes).await;
    }

    /// Quickly probes the engines that are down, in case one has just come up. The monitor would
    /// find it too, but only after some seconds.
    pub async fn probe_absent_engines(&self) {
        for engine in self.engines.iter().filter(|engine| !self.is_up(engine)) {
            if let Ok(version) = engine.probe(QUICK_PROBE_TIMEOUT).await {
                self.versions.lock().insert(engine.kind.driver_name(), Ok(version));
            }
        }
    }

    /// Records the engine's version or error. Returns whether that differs from the last probe.
    pub async fn probe(&self, engine: &Engine, timeout: Duration) -> bool {
        let version = engine.probe(timeout).await;
        self.versions.lock().insert(engine.kind.driver_name(), version.clone()) != Some(version)
    }

    pub fn is_up(&self, engine: &Engine) -> bool {
        self.versions.lock().get(engine.kind.driver_name()).is_some_and(Result::is_ok)
    }

    /// Adds each driver's health and attributes to the node.
    pub fn describe(&self, node: &mut Node) {
        let mut health =
            BTreeMap::from(["raw_exec", "exec"].map(|name| (name, self.check_enabled(name))));
        for (&name, version) in self.versions.lock().iter() {
            if let (Ok(version), Some(engine)) = (version, self.engine(name)) {
                let facts = [
                    ("version", version.clone()),
                    (
                        "privileged.enabled",
                        engine.settings.allow_privileged.unwrap_or(true).to_string(),
                    ),
                    (
                        "volumes.enabled",
                        engine.settings.allow_host_paths.unwrap_or(true).to_string(),
                    ),
                ];
                node.attributes
                    .extend(facts.map(|(key, value)| (format!("driver.{name}.{key}"), value)));
            }
            health.insert(name, version.clone().map(drop));
        }
        #[cfg(test)]
        health.extend(seams::is_active().then_some(("docker", Ok(()))));
        for (name, health) in health {
            let healthy = health.is_ok();
            if healthy {
                node.attributes.insert(format!("driver.{name}"), "1".into());
            }
            let health_description = health.err().unwrap_or_else(|| "Healthy".into());
            node.drivers
                .insert(name.into(), DriverInfo { detected: healthy, healthy, health_description });
        }
    }
}
