//! The ways in which a task reaches its machine, and the setting of a node that governs each.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::task::Task;

/// The Linux capabilities that Nomad gives a task that runs as root.
pub const DEFAULT_CAPABILITIES: [&str; 13] = [
    "audit_write",
    "chown",
    "dac_override",
    "fowner",
    "fsetid",
    "kill",
    "mknod",
    "net_bind_service",
    "setfcap",
    "setgid",
    "setpcap",
    "setuid",
    "sys_chroot",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HostAccess {
    RawExec,
    /// Root, further capabilities, devices, or the host's namespaces.
    Privileges,
    HostPaths,
}

impl HostAccess {
    /// What the spec shows. A setting that depends on the node, through `${…}` or a link, is judged
    /// by the driver when it starts the task.
    pub fn of(task: &Task) -> BTreeSet<Self> {
        let asked = match &*task.driver {
            "raw_exec" => vec![(Self::RawExec, true)],
            "exec" => vec![(Self::Privileges, process_has_privileges(task))],
            "docker" | "podman" => vec![
                (Self::Privileges, container_has_privileges(task)),
                (Self::HostPaths, container_has_host_paths(task)),
            ],
            _ => Vec::new(),
        };
        asked.into_iter().filter(|(_, is_asked)| *is_asked).map(|(kind, _)| kind).collect()
    }

    /// Like `of`, but a setting with a `${…}` in it counts, whatever that stands for.
    pub fn possible_for(task: &Task) -> BTreeSet<Self> {
        let is_unknown = |names: &[&str]| {
            names.iter().flat_map(|it| values(task, it)).any(|it| it.to_string().contains("${"))
        };
        let privileges = [
            "privileged",
            "pid_mode",
            "ipc_mode",
            "uts_mode",
            "userns_mode",
            "userns",
            "cgroupns",
            "oom_score_adj",
        ];
        let mut possible = Self::of(task);
        if task.driver != "raw_exec" {
            let has_unknown_user = task.driver == "exec" && task.user.contains("${");
            possible
                .extend((is_unknown(&privileges) || has_unknown_user).then_some(Self::Privileges));
            possible.extend(is_unknown(&["volumes", "mount", "mounts"]).then_some(Self::HostPaths));
        }
        possible
    }

    /// What allows it for every submitter, as it is written in the agent's settings.
    pub fn setting(self, driver: &str) -> String {
        let inner = match self {
            Self::RawExec => "enabled = true",
            Self::Privileges => "allow_privileged = true",
            Self::HostPaths => "volumes { enabled = true }",
        };
        // HCL allows a block on one line only if it holds a single setting, and no block.
        format!("`{inner}` in the `config` block of `plugin \"{driver}\"`")
    }

    /// The attribute in which a node gives that setting. It has none if the setting is left out.
    pub fn attribute(self, driver: &str) -> String {
        let name = match self {
            Self::RawExec => "enabled",
            Self::Privileges => "allow_privileged",
            Self::HostPaths => "volumes",
        };
        format!("plugin.{driver}.{name}")
    }
}

impl fmt::Display for HostAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RawExec => "the raw_exec driver",
            Self::Privileges => "extra privileges",
            Self::HostPaths => "host paths",
        })
    }
}

/// A setting's values, whether it is one value or a list.
fn values<'a>(task: &'a Task, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let value = task.config.get(name).into_iter();
    value
        .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice))
        .filter(|it| !it.is_null())
}

fn texts<'a>(task: &'a Task, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    values(task, name).filter_map(Value::as_str)
}

fn adds_capability(task: &Task, harmless: &[&str]) -> bool {
    let mut added = texts(task, "cap_add").map(str::to_lowercase);
    added.any(|it| !harmless.contains(&it.trim_start_matches("cap_")))
}

fn avoids_oom_killer(task: &Task) -> bool {
    values(task, "oom_score_adj").any(|it| it.to_string().trim_start_matches('"').starts_with('-'))
}

fn process_has_privileges(task: &Task) -> bool {
    matches!(task.user.split(':').next(), Some("root" | "0"))
        || adds_capability(task, &["net_bind_service"])
        || ["pid_mode", "ipc_mode"]
            .into_iter()
            .flat_map(|it| texts(task, it))
            .any(|it| it == "host")
        || avoids_oom_killer(task)
}

fn container_has_privileges(task: &Task) -> bool {
    let modes = ["pid_mode", "ipc_mode", "uts_mode", "userns_mode", "userns", "cgroupns"];
    values(task, "privileged").any(|it| matches!(it.to_string().trim_matches('"'), "true" | "1"))
        || adds_capability(task, &DEFAULT_CAPABILITIES)
        || values(task, "devices").next().is_some()
        || texts(task, "security_opt").any(|it| !it.starts_with("no-new-privileges"))
        || modes
            .into_iter()
            .flat_map(|it| texts(task, it))
            .any(|it| it == "host" || it.contains(':'))
        || avoids_oom_killer(task)
}

fn container_has_host_paths(task: &Task) -> bool {
    let has_driver = texts(task, "volume_driver").next().is_some();
    let mut volumes = texts(task, "volumes").filter_map(|it| it.split(':').next());
    let is_outside = |mount: &Value| match mount["type"].as_str().unwrap_or("volume") {
        "bind" => mount["source"].as_str().is_some_and(leaves_allocation),
        kind => kind == "volume",
    };
    volumes.any(|source| has_driver || leaves_allocation(source))
        || values(task, "mount").chain(values(task, "mounts")).any(is_outside)
}

/// A relative path starts in the task's folder, which is one level below the allocation's.
fn leaves_allocation(path: &str) -> bool {
    let step = |depth: u32, part| match part {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    path.starts_with('/') || path.split('/').try_fold(1, step).is_none()
}
