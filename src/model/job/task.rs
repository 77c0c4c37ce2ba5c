//! A task and the blocks that only a task has.

use serde::{Deserialize, Serialize};

use super::{
    Affinity, ChangeMode, Config, Constraint, Identity, List, LogConfig, Map, Network, Port,
    ResolvedLogs, ResolvedRestart, Resources, RestartPolicy, Scaling, Service, VolumeMount, amount,
    text_or,
};
use crate::model::Nanos;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    pub name: String,
    pub driver: String,
    pub user: String,
    pub lifecycle: Option<Lifecycle>,
    pub config: Config,
    pub constraints: List<Constraint>,
    pub affinities: List<Affinity>,
    pub env: Map<String>,
    pub services: List<Service>,
    pub resources: Option<Resources>,
    pub restart_policy: Option<RestartPolicy>,
    pub meta: Map<String>,
    pub kill_timeout: Option<Nanos>,
    pub log_config: Option<LogConfig>,
    pub artifacts: List<Artifact>,
    pub vault: Option<Box<Vault>>,
    pub consul: Option<Box<Consul>>,
    pub templates: List<Template>,
    pub dispatch_payload: Option<DispatchPayload>,
    pub volume_mounts: List<VolumeMount>,
    #[serde(rename = "CSIPluginConfig")]
    pub csi_plugin_config: Option<Box<CsiPlugin>>,
    pub leader: bool,
    pub shutdown_delay: Nanos,
    pub kill_signal: String,
    pub kind: String,
    pub scaling_policies: List<Scaling>,
    pub secrets: List<Secret>,
    pub identity: Option<Box<Identity>>,
    pub identities: List<Identity>,
    pub actions: List<Action>,
    pub schedule: Option<Box<TaskSchedule>>,
}

impl Task {
    /// Whether it asks for the socket that lists the services of every namespace.
    pub fn reads_all_services(&self) -> bool {
        self.identities.iter().any(|it| it.name == "services")
    }

    /// Its default identity, if it has that block, and then those with other names.
    pub fn all_identities(&self) -> impl Iterator<Item = &Identity> {
        self.identity.as_deref().into_iter().chain(&self.identities)
    }

    /// On the embedded agent, a file with this name stands beside the tasks' folders.
    pub const RESERVED_NAME: &str = ".sticky.json";

    /// The policy is inherited from the group, so canonicalize the job first.
    pub fn restart(&self) -> ResolvedRestart {
        self.restart_policy.clone().unwrap_or_default().resolve()
    }

    /// In MHz; 0 for a task that reserves whole cores instead.
    pub fn cpu(&self) -> u32 {
        self.resource(|resources| resources.cpu).unwrap_or(if self.cores() > 0 { 0 } else { 100 })
    }

    pub fn cores(&self) -> u32 {
        self.resource(|resources| resources.cores).unwrap_or(0)
    }

    pub fn memory_mb(&self) -> u32 {
        self.resource(|resources| resources.memory_mb).unwrap_or(300)
    }

    /// `None` when the task sets no number above its reservation.
    pub fn memory_max_mb(&self) -> Option<u32> {
        self.resource(|resources| resources.memory_max_mb).filter(|&max| max > 0)
    }

    pub fn is_memory_unlimited(&self) -> bool {
        self.resources.as_ref().is_some_and(|it| it.memory_max_mb == Some(-1))
    }

    fn resource(&self, pick: fn(&Resources) -> Option<i64>) -> Option<u32> {
        self.resources.as_ref().and_then(pick).map(amount)
    }

    pub fn kill_timeout(&self) -> Nanos {
        self.kill_timeout.unwrap_or(Nanos::from_secs(5))
    }

    pub fn logs(&self) -> ResolvedLogs {
        let logs = self.log_config.clone().unwrap_or_default();
        ResolvedLogs {
            max_files: amount(logs.max_files.unwrap_or(10)),
            max_file_size_mb: amount(logs.max_file_size_mb.unwrap_or(10)),
            disabled: logs.disabled.or(logs.enabled.map(|enabled| !enabled)).unwrap_or(false),
        }
    }

    /// The ports of the legacy `network` block under `resources`.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.resources.iter().flat_map(|resources| &resources.networks).flat_map(Network::ports)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Lifecycle {
    pub hook: String,
    pub sidecar: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Artifact {
    pub getter_source: Option<String>,
    pub getter_options: Map<String>,
    pub getter_headers: Map<String>,
    pub getter_mode: Option<String>,
    pub getter_insecure: Option<bool>,
    pub relative_dest: Option<String>,
    pub chown: bool,
}

impl Artifact {
    pub fn source(&self) -> &str {
        text_or(&self.getter_source, "")
    }

    pub fn mode(&self) -> &str {
        text_or(&self.getter_mode, "any")
    }

    pub fn destination(&self) -> String {
        let file_name = self.source().rsplit('/').next().filter(|_| self.mode() == "file");
        let default = || format!("local/{}", file_name.unwrap_or_default());
        self.relative_dest.clone().unwrap_or_else(default)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Template {
    pub source_path: Option<String>,
    pub dest_path: Option<String>,
    pub embedded_tmpl: Option<String>,
    pub change_mode: Option<ChangeMode>,
    pub change_script: Option<Box<ChangeScript>>,
    pub change_signal: Option<String>,
    pub once: Option<bool>,
    pub splay: Option<Nanos>,
    pub perms: Option<String>,
    pub uid: Option<i64>,
    pub gid: Option<i64>,
    pub left_delim: Option<String>,
    pub right_delim: Option<String>,
    pub envvars: Option<bool>,
    pub vault_grace: Option<Nanos>,
    pub wait: Option<Wait>,
    pub err_missing_key: Option<bool>,
}

impl Template {
    pub fn source(&self) -> &str {
        text_or(&self.source_path, "")
    }

    pub fn destination(&self) -> &str {
        text_or(&self.dest_path, "")
    }

    pub fn data(&self) -> &str {
        text_or(&self.embedded_tmpl, "")
    }

    pub fn change_mode(&self) -> ChangeMode {
        self.change_mode.clone().unwrap_or(ChangeMode::Restart)
    }

    pub fn change_signal(&self) -> String {
        let default = if self.change_mode() == ChangeMode::Signal { "SIGHUP" } else { "" };
        self.change_signal.as_deref().unwrap_or(default).to_uppercase()
    }

    pub fn splay(&self) -> Nanos {
        self.splay.unwrap_or(Nanos::from_secs(5))
    }

    pub fn perms(&self) -> &str {
        text_or(&self.perms, "0644")
    }

    pub fn delimiters(&self) -> (&str, &str) {
        (text_or(&self.left_delim, "{{"), text_or(&self.right_delim, "}}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ChangeScript {
    pub command: Option<String>,
    pub args: List<String>,
    pub timeout: Option<Nanos>,
    pub fail_on_error: Option<bool>,
    #[serde(skip_serializing_if = "is_not_true")]
    pub run_on_first_render: Option<bool>,
}

/// A setting that is left out when it is off does not change the hash of a job from before it existed.
fn is_not_true(setting: &Option<bool>) -> bool {
    *setting != Some(true)
}

impl ChangeScript {
    pub fn timeout(&self) -> Nanos {
        self.timeout.unwrap_or(Nanos::from_secs(5))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Wait {
    pub min: Option<Nanos>,
    pub max: Option<Nanos>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Vault {
    pub policies: List<String>,
    pub role: String,
    pub namespace: Option<String>,
    pub cluster: String,
    pub env: Option<bool>,
    pub disable_file: Option<bool>,
    pub change_mode: Option<ChangeMode>,
    pub change_signal: Option<String>,
    pub allow_token_expiration: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Consul {
    pub namespace: String,
    pub cluster: String,
    pub partition: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DispatchPayload {
    pub file: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CsiPlugin {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "Type")]
    pub plugin_type: String,
    pub mount_dir: String,
    pub stage_publish_base_dir: String,
    pub health_timeout: Nanos,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Secret {
    pub name: String,
    pub provider: String,
    pub path: String,
    pub config: Config,
    pub env: Map<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Action {
    pub name: String,
    pub command: String,
    pub args: List<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskSchedule {
    pub cron: Option<TaskScheduleCron>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskScheduleCron {
    pub start: String,
    pub end: String,
    pub timezone: String,
}
