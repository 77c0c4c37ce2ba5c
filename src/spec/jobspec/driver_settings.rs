//! The `config` settings of each driver: their kinds, and whether the embedded agent runs them.
//!
//! The names and kinds come from the drivers' documentation. `validate` checks a task's `config`
//! against this table, and `embedded` refuses the settings that the agent does not run.

use Kind::{
    Block, Blocks, Choice, Duration, Flag, Number, PairLists, Pairs, Text, TextOrTexts, Texts,
};

pub struct Driver {
    pub name: &'static str,
    /// The setting that every task of this driver must have.
    pub required: &'static str,
    pub settings: &'static [Setting],
    /// Whether `embedded` also refuses a name that is not in `settings`. Validation always does.
    refuses_unlisted: bool,
}

pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    /// Only a top-level setting can be refused: the agent runs a nested block as a whole.
    support: Support,
}

/// The values that a setting takes.
pub enum Kind {
    Text,
    Number,
    Flag,
    Duration,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A list of strings.
    Texts,
    /// A string or a list of strings.
    TextOrTexts,
    /// A block or an object whose keys the author chooses.
    Pairs,
    /// Like `Pairs`, but Nomad takes it only as a block, an object literal or a list of objects.
    PairLists,
    /// A block that may occur once.
    Block(&'static [Setting]),
    /// A block that may be repeated.
    Blocks(&'static [Setting]),
}

/// Which of Nomad and the embedded agent have a setting.
#[derive(PartialEq)]
enum Support {
    Both,
    NomadOnly,
    /// The agent's driver could run it, but validation follows Nomad and calls it unknown.
    EmbeddedOnly,
}

/// Returns the driver of this name, if it is one whose settings are known.
pub fn driver(name: &str) -> Option<&'static Driver> {
    DRIVERS.iter().find(|driver| driver.name == name)
}

impl Driver {
    pub fn embedded_agent_refuses(&self, name: &str) -> bool {
        let setting = self.settings.iter().find(|setting| setting.name == name);
        setting.map_or(self.refuses_unlisted, |setting| setting.support == Support::NomadOnly)
    }
}

impl Setting {
    pub fn is_in_nomad(&self) -> bool {
        self.support != Support::EmbeddedOnly
    }
}

const fn both(name: &'static str, kind: Kind) -> Setting {
    Setting { name, kind, support: Support::Both }
}

const fn nomad_only(name: &'static str, kind: Kind) -> Setting {
    Setting { name, kind, support: Support::NomadOnly }
}

const fn embedded_only(name: &'static str, kind: Kind) -> Setting {
    Setting { name, kind, support: Support::EmbeddedOnly }
}

pub const DRIVERS: &[Driver] = &[
    Driver { name: "docker", required: "image", settings: DOCKER, refuses_unlisted: false },
    Driver { name: "podman", required: "image", settings: PODMAN, refuses_unlisted: true },
    Driver { name: "raw_exec", required: "command", settings: RAW_EXEC, refuses_unlisted: true },
    Driver { name: "exec", required: "command", settings: EXEC, refuses_unlisted: true },
];

const DOCKER: &[Setting] = &[
    both("advertise_ipv6_address", Flag),
    both("args", Texts),
    both(
        "auth",
        Block(&[
            both("email", Text),
            both("password", Text),
            both("server_address", Text),
            both("username", Text),
        ]),
    ),
    both("auth_soft_fail", Flag),
    both("cap_add", Texts),
    both("cap_drop", Texts),
    both("cgroupns", Text),
    both("command", Text),
    both("container_exists_attempts", Number),
    both("cpu_cfs_period", Number),
    both("cpu_hard_limit", Flag),
    both("cpuset_cpus", Text),
    both(
        "devices",
        Blocks(&[
            both("cgroup_permissions", Text),
            both("container_path", Text),
            both("host_path", Text),
        ]),
    ),
    both("dns_options", Texts),
    both("dns_search_domains", Texts),
    both("dns_servers", Texts),
    both("entrypoint", Texts),
    both("extra_hosts", Texts),
    both("force_pull", Flag),
    both("group_add", Texts),
    both("healthchecks", Block(&[both("disable", Flag)])),
    both("hostname", Text),
    both("image", Text),
    both("image_pull_timeout", Duration),
    both("init", Flag),
    both("interactive", Flag),
    both("ipc_mode", Text),
    both("ipv4_address", Text),
    both("ipv6_address", Text),
    nomad_only("isolation", Text),
    both("labels", PairLists),
    both("load", Text),
    both("logging", Block(&[both("config", PairLists), both("driver", Text), both("type", Text)])),
    both("mac_address", Text),
    both("memory_hard_limit", Number),
    both("mount", Blocks(DOCKER_MOUNT)),
    both("mounts", Blocks(DOCKER_MOUNT)),
    both("network_aliases", Texts),
    both("network_mode", Text),
    both("oom_score_adj", Number),
    both("pid_mode", Text),
    both("pids_limit", Number),
    both("port_map", PairLists),
    both("ports", Texts),
    both("privileged", Flag),
    both("readonly_rootfs", Flag),
    both("runtime", Text),
    both("security_opt", Texts),
    both("shm_size", Number),
    both("storage_opt", Pairs),
    both("sysctl", PairLists),
    both("tty", Flag),
    both("ulimit", PairLists),
    both("userns_mode", Text),
    both("uts_mode", Text),
    both("volume_driver", Text),
    both("volumes", Texts),
    both("work_dir", Text),
];

const DOCKER_MOUNT: &[Setting] = &[
    both("bind_options", Block(&[both("propagation", Text)])),
    both("readonly", Flag),
    both("source", Text),
    both("target", Text),
    both("tmpfs_options", Block(&[both("mode", Number), both("size", Number)])),
    both("type", Choice(&["bind", "volume", "tmpfs"])),
    both(
        "volume_options",
        Block(&[
            both("driver_config", Block(&[both("name", Text), both("options", PairLists)])),
            both("labels", PairLists),
            both("no_copy", Flag),
        ]),
    ),
];

const PODMAN: &[Setting] = &[
    nomad_only("apparmor_profile", Text),
    nomad_only("arch", Text),
    both("args", Texts),
    both(
        "auth",
        Block(&[
            both("password", Text),
            both("tlsVerify", Flag),
            both("tls_verify", Flag),
            both("username", Text),
        ]),
    ),
    both("auth_soft_fail", Flag),
    both("cap_add", Texts),
    both("cap_drop", Texts),
    both("command", Text),
    both("cpu_cfs_period", Number),
    both("cpu_hard_limit", Flag),
    both("devices", Texts),
    nomad_only("dns", Texts),
    both("entrypoint", TextOrTexts),
    both("extra_hosts", Texts),
    both("force_pull", Flag),
    nomad_only("gidmap", Texts),
    both("hostname", Text),
    both("image", Text),
    both("image_pull_timeout", Duration),
    both("init", Flag),
    nomad_only("init_path", Text),
    nomad_only("ipc_mode", Text),
    nomad_only("ipv4_address", Text),
    nomad_only("ipv6_address", Text),
    both("labels", Pairs),
    nomad_only("logging", Block(&[both("driver", Text), both("options", Pairs)])),
    nomad_only("memory_reservation", Text),
    both("memory_swap", Text),
    nomad_only("memory_swappiness", Number),
    both("network_mode", Text),
    nomad_only("oom_score_adj", Number),
    nomad_only("os", Text),
    both("pids_limit", Number),
    both("port_map", Pairs),
    both("ports", Texts),
    both("privileged", Flag),
    both("readonly_rootfs", Flag),
    both("security_opt", Texts),
    nomad_only("selinux_opts", Texts),
    both("shm_size", Text),
    nomad_only("socket", Text),
    nomad_only("static_ips", Texts),
    nomad_only("static_mac", Text),
    both("sysctl", Pairs),
    both("tmpfs", Texts),
    both("tty", Flag),
    nomad_only("uidmap", Texts),
    both("ulimit", Pairs),
    both("userns", Text),
    nomad_only("variant", Text),
    both("volumes", Texts),
    both("working_dir", Text),
];

const RAW_EXEC: &[Setting] = &[
    both("args", Texts),
    nomad_only("cgroup_v1_override", PairLists),
    nomad_only("cgroup_v2_override", Text),
    both("command", Text),
    both("denied_envvars", Texts),
    both("oom_score_adj", Number),
    both("work_dir", Text),
];

const EXEC: &[Setting] = &[
    both("args", Texts),
    both("cap_add", Texts),
    both("cap_drop", Texts),
    both("command", Text),
    embedded_only("denied_envvars", Texts),
    both("ipc_mode", Choice(&["private", "host"])),
    embedded_only("oom_score_adj", Number),
    both("pid_mode", Choice(&["private", "host"])),
    both("work_dir", Text),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_embedded_agent_refuses_what_it_does_not_run() {
        for (name, setting, is_refused) in [
            ("docker", "isolation", true),
            ("docker", "cgroupns", false),
            ("docker", "unlisted", false),
            ("podman", "arch", true),
            ("podman", "userns", false),
            ("podman", "unlisted", true),
            ("raw_exec", "pid_mode", true),
            ("exec", "pid_mode", false),
            ("exec", "oom_score_adj", false),
        ] {
            let refuses = driver(name).unwrap().embedded_agent_refuses(setting);
            assert_eq!(refuses, is_refused, "{name} {setting}");
        }
    }
}
