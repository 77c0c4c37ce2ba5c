//! The values in a driver's settings that have a form of their own. A plan checks them, and a node uses them.

/// The kernel's capabilities. The index of each is its number.
pub const CAPABILITIES: [&str; 41] = [
    "chown",
    "dac_override",
    "dac_read_search",
    "fowner",
    "fsetid",
    "kill",
    "setgid",
    "setuid",
    "setpcap",
    "linux_immutable",
    "net_bind_service",
    "net_broadcast",
    "net_admin",
    "net_raw",
    "ipc_lock",
    "ipc_owner",
    "sys_module",
    "sys_rawio",
    "sys_chroot",
    "sys_ptrace",
    "sys_pacct",
    "sys_admin",
    "sys_boot",
    "sys_nice",
    "sys_resource",
    "sys_time",
    "sys_tty_config",
    "mknod",
    "lease",
    "audit_write",
    "audit_control",
    "setfcap",
    "mac_override",
    "mac_admin",
    "syslog",
    "wake_alarm",
    "block_suspend",
    "audit_read",
    "perfmon",
    "bpf",
    "checkpoint_restore",
];

/// Normalises the name of a capability, so that `CAP_NET_ADMIN` and `net_admin` are the same.
pub fn capability_name(written: &str) -> String {
    let name = written.to_lowercase();
    name.strip_prefix("cap_").unwrap_or(&name).to_owned()
}

/// Reads a size as Podman writes it, such as `64m`.
pub fn bytes_in(size: &str) -> Option<u64> {
    let (number, unit) =
        size.split_at(size.find(|c: char| !c.is_ascii_digit()).unwrap_or(size.len()));
    let power = ["b", "k", "m", "g"]
        .iter()
        .position(|it| unit.is_empty() || it.eq_ignore_ascii_case(unit))?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// Reads `soft:hard`, or one number for both.
pub fn ulimit_in(text: &str) -> Option<(i64, i64)> {
    let (soft, hard) = text.split_once(':').unwrap_or((text, text));
    soft.parse().ok().zip(hard.parse().ok())
}
