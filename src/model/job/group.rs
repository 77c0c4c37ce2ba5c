//! A group: the tasks that are placed together.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host_access::HostAccess;
use super::{
    Affinity, Constraint, Consul, List, Map, MigrateStrategy, Network, Port, ReschedulePolicy,
    ResolvedMigrate, ResolvedReschedule, ResolvedUpdate, RestartPolicy, Scaling, Service, Spread,
    Task, UpdateStrategy, Volume, amount,
};
use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskGroup {
    pub name: String,
    pub count: Option<i64>,
    pub constraints: List<Constraint>,
    pub affinities: List<Affinity>,
    pub tasks: List<Task>,
    pub spreads: List<Spread>,
    pub volumes: Map<Volume>,
    pub restart_policy: Option<RestartPolicy>,
    pub disconnect: Option<Box<Disconnect>>,
    pub reschedule_policy: Option<ReschedulePolicy>,
    pub ephemeral_disk: Option<EphemeralDisk>,
    pub update: Option<UpdateStrategy>,
    pub migrate: Option<MigrateStrategy>,
    pub networks: List<Network>,
    pub meta: Map<String>,
    pub services: List<Service>,
    pub shutdown_delay: Option<Nanos>,
    pub stop_after_client_disconnect: Option<Nanos>,
    pub max_client_disconnect: Option<Nanos>,
    pub scaling: Option<Box<Scaling>>,
    pub consul: Option<Box<Consul>>,
    pub prevent_reschedule_on_lost: Option<bool>,
    /// New in Nomad 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_run_duration: Option<Nanos>,
}

/// The policies depend on the job's type and on its own blocks: canonicalize the job first.
impl TaskGroup {
    pub fn count(&self) -> u32 {
        amount(self.count.or_else(|| self.scaling.as_ref()?.min).unwrap_or(1))
    }

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// `None` when a change makes no deployment: in a batch job, or with `max_parallel = 0`.
    pub fn update(&self) -> Option<ResolvedUpdate> {
        self.update.as_ref().map(UpdateStrategy::resolve).filter(|update| update.max_parallel > 0)
    }

    /// A group without a policy, as in a system job, is never rescheduled.
    pub fn reschedule(&self) -> ResolvedReschedule {
        self.reschedule_policy.clone().unwrap_or_default().resolve()
    }

    pub fn migrate(&self) -> Option<ResolvedMigrate> {
        self.migrate.as_ref().map(MigrateStrategy::resolve)
    }

    /// The ports of the group's own network; see `Task::ports` for the legacy form.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.networks.iter().flat_map(Network::ports)
    }

    pub fn network_mode(&self) -> &str {
        self.networks.first().map_or("host", Network::mode)
    }

    /// The driver whose engine holds the network namespace of a group in bridge mode. It is needed
    /// even if no task of the group is a container.
    pub fn bridge_driver(&self) -> Option<&'static str> {
        let uses_podman = self.tasks.iter().any(|task| task.driver == "podman");
        (self.network_mode() == "bridge").then_some(if uses_podman { "podman" } else { "docker" })
    }

    /// The group's services, then those of its tasks.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().chain(self.tasks.iter().flat_map(|task| &task.services))
    }

    pub fn disk_mb(&self) -> u32 {
        amount(self.ephemeral_disk.as_ref().and_then(|disk| disk.size_mb).unwrap_or(300))
    }

    /// Whether its ephemeral disk passes to the next allocation of the same slot.
    pub fn is_sticky(&self) -> bool {
        let disk = self.ephemeral_disk.as_ref();
        disk.is_some_and(|disk| disk.sticky == Some(true) || disk.migrate == Some(true))
    }

    /// Whether its ephemeral disk is copied when a slot moves to another node.
    pub fn migrates_data(&self) -> bool {
        self.ephemeral_disk.as_ref().is_some_and(|disk| disk.migrate == Some(true))
    }

    /// The tasks whose image or artifacts can be fetched before anything of the group runs. A prestart
    /// task that reaches the host may build an image for the later ones, or log in to a registry.
    pub fn tasks_to_prefetch(&self) -> impl Iterator<Item = &Task> {
        let has_hook =
            |task: &Task, hook| task.lifecycle.as_ref().is_some_and(|it| it.hook == hook);
        let prepares_host =
            |it: &Task| has_hook(it, "prestart") && !HostAccess::possible_for(it).is_empty();
        let only_prestart = self.tasks.iter().any(prepares_host);
        self.tasks.iter().filter(move |task| {
            let is_ready = if only_prestart {
                has_hook(task, "prestart")
            } else {
                !has_hook(task, "poststop")
            };
            is_ready && (task.config.contains_key("image") || !task.artifacts.is_empty())
        })
    }

    /// Whether some slot of it mounts the host volume with this name.
    pub fn names_volume(&self, name: &str) -> bool {
        let of_slot = name.strip_suffix(']').and_then(|it| it.rsplit_once('['));
        let slot = of_slot.and_then(|(_, slot)| slot.parse().ok()).filter(|it| *it < self.count());
        self.volumes.values().any(|it| it.source_for(slot.unwrap_or(u32::MAX)) == name)
    }

    /// The host's folders and the engine's volumes that its tasks write to. The scheduler does not
    /// know what is in them.
    pub fn written_paths(&self) -> BTreeSet<&str> {
        let mut sources = BTreeSet::new();
        for config in self.tasks.iter().map(|task| &task.config) {
            let entries = |name| {
                let value = config.get(name);
                value
                    .into_iter()
                    .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), |it| it))
            };
            // A relative source is a folder of the allocation, unless a volume driver provides it.
            let is_shared =
                |source: &&str| source.starts_with('/') || config.contains_key("volume_driver");
            let binds =
                entries("volumes").filter_map(Value::as_str).filter(|it| !it.ends_with(":ro"));
            sources.extend(binds.filter_map(|it| it.split(':').next()).filter(is_shared));
            let mounts =
                entries("mount").chain(entries("mounts")).filter(|it| it["readonly"] != true);
            sources.extend(mounts.filter_map(|it| {
                it["source"]
                    .as_str()
                    .filter(|source| it["type"] != "bind" || source.starts_with('/'))
            }));
        }
        // Any number of tasks can use a socket at once.
        sources.retain(|source| !source.ends_with(".sock"));
        sources
    }

    pub fn shutdown_delay(&self) -> Nanos {
        self.shutdown_delay.unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EphemeralDisk {
    pub sticky: Option<bool>,
    pub migrate: Option<bool>,
    #[serde(rename = "SizeMB")]
    pub size_mb: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Disconnect {
    pub lost_after: Option<Nanos>,
    pub stop_on_client_after: Option<Nanos>,
    pub replace: Option<bool>,
    pub reconcile: Option<String>,
}
