//! The node's drivers, and whether each can be used now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Backoff, Context, Settings};
use crate::agent::node::driver::{
    Confinement, Driver, Engine, EngineKind, Nursery, Owner, ProcessDriver,
};
use crate::model::{DriverInfo, Node};

/// A hung engine holds up the agent's start for this long. A slow one is found a moment later.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(20);
/// A broken connection is noticed at once; this is for an engine that hangs.
const RECHECK: Duration = Duration::from_secs(60);

pub struct Drivers {
    raw_exec: Arc<ProcessDriver>,
    exec: Arc<ProcessDriver>,
    engines: [Arc<Engine>; 2],
    /// Why a driver may never be used on this node.
    barred: BTreeMap<&'static str, String>,
    /// Each engine's version, or why it is away.
    versions: Mutex<BTreeMap<&'static str, Result<String, String>>>,
}

impl Drivers {
    pub fn new(settings: &Settings, owner: Owner) -> Self {
        let allow_privileged = settings.exec_allow_privileged;
        let nursery = Arc::new(Nursery::new(owner.data_dir.clone()));
        let process = |confinement| {
            Arc::new(ProcessDriver { confinement, allow_privileged, nursery: nursery.clone() })
        };
        let engines =
            [(EngineKind::Docker, &settings.docker), (EngineKind::Podman, &settings.podman)];
        let turned_off =
            (!settings.raw_exec_enabled).then(|| "the agent's settings turn raw_exec off".into());
        let barred = [("raw_exec", turned_off), ("exec", ProcessDriver::obstacle_to_isolation())];
        Self {
            raw_exec: process(Confinement::None),
            exec: process(Confinement::Isolated),
            engines: engines
                .map(|(kind, own)| Arc::new(Engine::new(kind, own.clone(), owner.clone()))),
            barred: barred.into_iter().filter_map(|(name, why)| Some((name, why?))).collect(),
            versions: Mutex::default(),
        }
    }

    /// Also one that is barred, since its tasks may still have to be stopped.
    pub fn get(&self, name: &str) -> Option<Arc<dyn Driver>> {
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

    pub fn permit(&self, name: &str) -> Result<(), String> {
        self.barred.get(name).cloned().map_or(Ok(()), Err)
    }

    pub async fn probe_all(&self) {
        let probes = self.engines.iter().map(|engine| self.probe(engine, FIRST_PATIENCE));
        futures_util::future::join_all(probes).await;
    }

    /// For an engine that has only just come up. It would be found within seconds anyway.
    pub async fn look_for_absent_engines(&self) {
        for engine in self.engines.iter().filter(|engine| !self.is_up(engine)) {
            if let Ok(version) = engine.probe(GLANCE).await {
                self.versions.lock().insert(engine.kind.driver_name(), Ok(version));
            }
        }
    }

    /// Returns whether the answer is news.
    async fn probe(&self, engine: &Engine, patience: Duration) -> bool {
        let version = engine.probe(patience).await;
        self.versions.lock().insert(engine.kind.driver_name(), version.clone()) != Some(version)
    }

    fn is_up(&self, engine: &Engine) -> bool {
        self.versions.lock().get(engine.kind.driver_name()).is_some_and(Result::is_ok)
    }

    pub fn describe(&self, node: &mut Node) {
        let mut health = BTreeMap::from(["raw_exec", "exec"].map(|name| (name, self.permit(name))));
        for (&name, version) in self.versions.lock().iter() {
            if let (Ok(version), Some(engine)) = (version, self.engine(name)) {
                let facts = [
                    ("version", version.clone()),
                    ("privileged.enabled", engine.settings.allow_privileged.to_string()),
                    ("volumes.enabled", engine.settings.allow_host_paths.to_string()),
                ];
                node.attributes
                    .extend(facts.map(|(key, value)| (format!("driver.{name}.{key}"), value)));
            }
            health.insert(name, version.clone().map(drop));
        }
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

/// Follows an engine's health, and clears away our stray containers and unused images.
pub async fn tend(context: Arc<Context>, engine: Arc<Engine>) {
    let follow = async {
        let mut backoff = Backoff::new();
        loop {
            if context.drivers.is_up(&engine) {
                let quiet_spell = async {
                    let _ = context.assignment.subscribe().wait_for(Option::is_some).await;
                    engine
                        .remove_strays(|id| context.tracked(id).is_some_and(|it| !it.has_ended()))
                        .await;
                    tokio::time::sleep(RECHECK).await;
                };
                tokio::select! {
                    () = quiet_spell => backoff = Backoff::new(),
                    () = engine.disconnection() => backoff.pause().await,
                }
            } else {
                backoff.pause().await;
            }
            if context.drivers.probe(&engine, PATIENCE).await {
                backoff = Backoff::new();
                context.fingerprint.mark_stale();
            }
        }
    };
    tokio::join!(follow, engine.remove_unused_images());
}
