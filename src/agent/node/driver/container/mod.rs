//! `docker` and `podman`: containers, through an engine's HTTP API.
//!
//! A container's name follows from its run, so a request whose answer was lost can be checked
//! afterwards, and nothing is started twice. Only containers with our labels are ever removed.

mod auth;
mod create;
mod exec;
mod follow;
mod image;
mod image_store;
mod logs;
mod mac_address;
mod mounts;
mod network;
mod podman;
mod pull;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ContainerSummary;
use bollard::query_parameters::{
    EventsOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
    StatsOptions,
};
use futures_util::StreamExt;

pub use network::{GroupNetwork, NetworkSpec};

use super::{Control, Driver, ExecSession, Run, TaskSpec, Usage};
use crate::agent::node::lifecycle::TaskNews;
use crate::api::PullProgress;
use crate::model::{AllocId, Nanos, NodeId};

const DATA_DIR_LABEL: &str = "trueup.data_dir";
const NODE_LABEL: &str = "trueup.node_id";
const ALLOC_LABEL: &str = "trueup.alloc_id";
const TASK_LABEL: &str = "trueup.task";
const BOOT_LABEL: &str = "trueup.boot_id";
const IPV6_LABEL: &str = "trueup.advertise_ipv6_address";

/// How long an allocation's end may wait for its containers to be removed.
const RELEASE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineKind {
    Docker,
    Podman,
}

impl EngineKind {
    pub fn driver_name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    /// `None`: the engine's usual socket.
    pub endpoint: Option<String>,
    pub allow_privileged: bool,
    pub allow_host_paths: bool,
    /// `None`: Docker's own `config.json`.
    pub auth_file: Option<PathBuf>,
    pub auth_helper: Option<String>,
    /// How long an image that we pulled may stay unused. `None`: for ever.
    pub image_delay: Option<Nanos>,
    /// How long a pull may go without a new byte.
    pub pull_activity_timeout: Nanos,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            endpoint: None,
            allow_privileged: true,
            allow_host_paths: true,
            auth_file: None,
            auth_helper: None,
            image_delay: Some(Nanos::from_mins(3)),
            // Longer than the 76 s for which Docker retries a layer before it tells us why.
            pull_activity_timeout: Nanos::from_mins(2),
        }
    }
}

/// Whose containers these are. A copy of the data folder has another path, and another agent at
/// the same path, in a container of its own, has another id.
#[derive(Clone, Debug)]
pub struct Owner {
    pub data_dir: PathBuf,
    pub node: NodeId,
}

pub struct Engine {
    pub kind: EngineKind,
    pub settings: EngineSettings,
    endpoint: String,
    owner: Owner,
    pulls: Arc<pull::Pulls>,
    images: image_store::ImageStore,
}

impl Engine {
    pub fn new(kind: EngineKind, settings: EngineSettings, owner: Owner) -> Self {
        let endpoint = settings.endpoint.clone().unwrap_or_else(|| match kind {
            EngineKind::Docker => {
                let named = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
                named.unwrap_or_else(|| "unix:///var/run/docker.sock".into())
            }
            EngineKind::Podman => podman::usual_socket(),
        });
        let list = owner.data_dir.join(format!("node/{}-images.json", kind.driver_name()));
        let images = image_store::ImageStore::open(list);
        Self { kind, settings, endpoint, owner, pulls: Arc::default(), images }
    }

    /// Requests carry no API version, so every engine answers in its own.
    fn client(&self) -> Result<Docker, Error> {
        Docker::connect_with_host(&self.endpoint)
    }

    /// The engine's own words, or why there were none.
    fn explain(&self, error: &Error) -> String {
        explain(&self.endpoint, error)
    }

    /// The engine's version, or why it cannot be used.
    pub async fn probe(&self, patience: Duration) -> Result<String, String> {
        match tokio::time::timeout(patience, async { self.client()?.version().await }).await {
            Ok(Ok(version)) => Ok(version.version.unwrap_or_default()),
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(format!("the engine at {} does not answer", self.endpoint)),
        }
    }

    /// Resolves when the connection to the engine breaks.
    pub async fn disconnection(&self) {
        let Ok(client) = self.client() else { return };
        let filters =
            HashMap::from([("label".to_owned(), vec!["trueup.no_such_label".to_owned()])]);
        let mut events =
            client.events(Some(EventsOptions { filters: Some(filters), ..Default::default() }));
        while let Some(Ok(_)) = events.next().await {}
    }

    pub fn pulls(&self) -> Vec<PullProgress> {
        self.pulls.progress()
    }

    fn labels(&self, alloc: Option<&AllocId>, task: Option<&str>) -> HashMap<String, String> {
        let data_dir = self.owner.data_dir.to_string_lossy();
        let labels = [
            (DATA_DIR_LABEL, Some(&*data_dir)),
            (NODE_LABEL, Some(&*self.owner.node)),
            (ALLOC_LABEL, alloc.map(|id| &**id)),
            (TASK_LABEL, task),
        ];
        labels.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
    }

    async fn list(&self, labels: HashMap<String, String>) -> Result<Vec<ContainerSummary>, Error> {
        let wanted = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let filters = Some(HashMap::from([("label".to_owned(), wanted)]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let mut found = self.client()?.list_containers(Some(options)).await?;
        // What is listed gets removed, so the engine's filter is not the only guard.
        found.retain(|container| {
            let own = container.labels.as_ref();
            labels.iter().all(|(name, value)| own.and_then(|own| own.get(name)) == Some(value))
        });
        Ok(found)
    }

    async fn remove(&self, container: &ContainerSummary) -> Result<(), Error> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let id = container.id.as_deref().unwrap_or_default();
        match self.client()?.remove_container(id, Some(options)).await {
            Err(error) if status_of(&error) == Some(404) => Ok(()),
            result => result,
        }
    }

    /// What cannot be removed now is a stray for `remove_strays`.
    async fn remove_labelled(&self, labels: HashMap<String, String>) {
        let removal = async {
            for container in self.list(labels).await? {
                self.remove(&container).await?;
            }
            Ok(())
        };
        let result = tokio::time::timeout(RELEASE_LIMIT, removal).await;
        if let Err(error) = result.unwrap_or(Err(Error::RequestTimeoutError)) {
            tracing::warn!("a container is left for later: {}", self.explain(&error));
        }
    }

    /// Removes our containers whose allocation is not at work. Each is asked about after the
    /// listing, so one that has only just been made is safe.
    pub async fn remove_strays(&self, is_at_work: impl Fn(&AllocId) -> bool) {
        for container in self.list(self.labels(None, None)).await.unwrap_or_default() {
            let alloc = container.labels.as_ref().and_then(|labels| labels.get(ALLOC_LABEL));
            if alloc.is_some_and(|alloc| !is_at_work(&alloc.clone().into()))
                && let Err(error) = self.remove(&container).await
            {
                tracing::warn!("cannot remove a stray container: {}", self.explain(&error));
            }
        }
    }
}

#[async_trait]
impl Driver for Engine {
    fn has_own_root(&self) -> bool {
        true
    }

    async fn run(&self, run: &Run, spec: Option<TaskSpec>, control: &mut Control) -> TaskNews {
        let Some(spec) = spec else {
            return self.follow(run, control).await;
        };
        match self.create(run, spec, control).await {
            Ok(Some(_image_in_use)) => self.follow(run, control).await,
            Ok(None) => TaskNews::Vanished,
            Err(failure) => TaskNews::StartFailed(failure),
        }
    }

    async fn release(&self, run: &Run) {
        self.remove_labelled(self.labels(Some(&run.alloc), Some(&run.task))).await;
    }

    async fn signal(&self, run: &Run, number: i32) -> Result<(), String> {
        let options = KillContainerOptions { signal: number.to_string() };
        let sent =
            async { self.client()?.kill_container(&container_name(run), Some(options)).await };
        sent.await.map_err(|error| self.explain(&error))
    }

    async fn usage(&self, run: &Run) -> Result<Usage, String> {
        let client = self.client().map_err(|error| self.explain(&error))?;
        let options = StatsOptions { stream: false, one_shot: true };
        let stats = client.stats(&container_name(run), Some(options)).next().await;
        let stats =
            stats.ok_or("the engine sent no figures")?.map_err(|error| self.explain(&error))?;
        let measured = || {
            let (cpu, memory) = (stats.cpu_stats?.cpu_usage?, stats.memory_stats?);
            let details = memory.stats.unwrap_or_default();
            let cache =
                ["total_inactive_file", "inactive_file"].iter().find_map(|name| details.get(*name));
            let system = cpu.usage_in_kernelmode.unwrap_or(0);
            Some(Usage {
                user_time: Duration::from_nanos(cpu.total_usage?.saturating_sub(system)),
                system_time: Duration::from_nanos(system),
                memory_bytes: memory
                    .usage
                    .filter(|&bytes| bytes > 0)?
                    .saturating_sub(*cache.unwrap_or(&0)),
            })
        };
        measured().ok_or_else(|| "the engine has no figures for the container".into())
    }

    async fn exec(&self, run: &Run, session: ExecSession) -> Result<i32, String> {
        let result = async { exec::run(&self.client()?, &container_name(run), session).await };
        result.await.map_err(|error| self.explain(&error))
    }
}

/// Task names may hold anything, and container names very little.
fn container_name(run: &Run) -> String {
    let spell = |(index, byte): (usize, u8)| match byte {
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        b'-' | b'_' if index > 0 => char::from(byte).to_string(),
        _ => format!("{byte:02x}."),
    };
    let task: String = run.task.bytes().enumerate().map(spell).collect();
    format!("{task}-{}-{}", run.alloc, run.number)
}

/// `None` when the engine did not answer.
fn status_of(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

fn explain(endpoint: &str, error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message.trim().to_owned(),
        Error::SocketNotFoundError(path) => format!("no engine listens at {path}"),
        Error::RequestTimeoutError => format!("the engine at {endpoint} does not answer"),
        _ => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            let root = causes.last().map(ToString::to_string).unwrap_or_default();
            format!("no connection to the engine at {endpoint}: {root}")
        }
    }
}
