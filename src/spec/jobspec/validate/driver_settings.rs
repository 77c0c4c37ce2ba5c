//! The `config` settings of the drivers that are checked, from their documentation.

pub enum Kind {
    Text,
    Number,
    Flag,
    Duration,
    Choice(&'static [&'static str]),
    Texts,
    /// A string or a list of them.
    TextOrTexts,
    /// Names of the author's choosing, in a block or an object.
    Pairs,
    /// The same, but Nomad takes it only as a block, an object literal or a list of objects.
    PairLists,
    Block(Settings),
    Blocks(Settings),
}

/// Each kind with the names, separated by spaces, of the settings that have it.
pub type Settings = &'static [(Kind, &'static str)];

pub struct Driver {
    pub name: &'static str,
    pub required: &'static str,
    pub settings: Settings,
}

use Kind::{
    Block, Blocks, Choice, Duration, Flag, Number, PairLists, Pairs, Text, TextOrTexts, Texts,
};

pub const DRIVERS: [Driver; 4] = [
    Driver { name: "docker", required: "image", settings: DOCKER },
    Driver { name: "podman", required: "image", settings: PODMAN },
    Driver { name: "raw_exec", required: "command", settings: RAW_EXEC },
    Driver { name: "exec", required: "command", settings: EXEC },
];

const DOCKER: Settings = &[
    (
        Text,
        "image cgroupns command cpuset_cpus hostname ipc_mode ipv4_address ipv6_address isolation \
         load mac_address network_mode pid_mode runtime userns_mode uts_mode volume_driver work_dir",
    ),
    (
        Number,
        "container_exists_attempts cpu_cfs_period memory_hard_limit oom_score_adj pids_limit shm_size",
    ),
    (
        Flag,
        "advertise_ipv6_address auth_soft_fail cpu_hard_limit force_pull init interactive \
         privileged readonly_rootfs tty",
    ),
    (Duration, "image_pull_timeout"),
    (
        Texts,
        "args cap_add cap_drop dns_options dns_search_domains dns_servers entrypoint extra_hosts \
         group_add network_aliases ports security_opt volumes",
    ),
    (Pairs, "storage_opt"),
    (PairLists, "labels port_map sysctl ulimit"),
    (Block(&[(Text, "username password email server_address")]), "auth"),
    (Block(&[(Flag, "disable")]), "healthchecks"),
    (Block(&[(Text, "type driver"), (PairLists, "config")]), "logging"),
    (Blocks(&[(Text, "host_path container_path cgroup_permissions")]), "devices"),
    (Blocks(DOCKER_MOUNT), "mount mounts"),
];

const DOCKER_MOUNT: Settings = &[
    (Choice(&["bind", "volume", "tmpfs"]), "type"),
    (Text, "source target"),
    (Flag, "readonly"),
    (Block(&[(Text, "propagation")]), "bind_options"),
    (Block(&[(Number, "size mode")]), "tmpfs_options"),
    (
        Block(&[
            (Flag, "no_copy"),
            (PairLists, "labels"),
            (Block(&[(Text, "name"), (PairLists, "options")]), "driver_config"),
        ]),
        "volume_options",
    ),
];

const PODMAN: Settings = &[
    (
        Text,
        "image apparmor_profile arch command hostname init_path ipc_mode ipv4_address \
         ipv6_address memory_reservation memory_swap network_mode os shm_size socket static_mac \
         userns variant working_dir",
    ),
    (Number, "cpu_cfs_period memory_swappiness oom_score_adj pids_limit"),
    (Flag, "auth_soft_fail cpu_hard_limit force_pull init privileged readonly_rootfs tty"),
    (Duration, "image_pull_timeout"),
    (
        Texts,
        "args cap_add cap_drop devices dns extra_hosts gidmap ports security_opt selinux_opts \
         static_ips tmpfs uidmap volumes",
    ),
    (TextOrTexts, "entrypoint"),
    (Pairs, "labels port_map sysctl ulimit"),
    (Block(&[(Text, "username password"), (Flag, "tls_verify tlsVerify")]), "auth"),
    (Block(&[(Text, "driver"), (Pairs, "options")]), "logging"),
];

const RAW_EXEC: Settings = &[
    (Text, "command cgroup_v2_override work_dir"),
    (Number, "oom_score_adj"),
    (Texts, "args denied_envvars"),
    (PairLists, "cgroup_v1_override"),
];

const EXEC: Settings = &[
    (Text, "command work_dir"),
    (Choice(&["private", "host"]), "pid_mode ipc_mode"),
    (Texts, "args cap_add cap_drop"),
];
