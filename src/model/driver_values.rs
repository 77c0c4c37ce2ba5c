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

/// Reads a size as Podman writes it, such as `64m`, `1.5gb` or `1GiB`.
pub fn bytes_in(size: &str) -> Option<u64> {
    let (number, unit) =
        size.split_at(size.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(size.len()));
    let unit = unit.trim_start().to_lowercase();
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|it| *it == unit)?;
    let bytes = number.parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
    (bytes < i64::MAX as f64).then_some(bytes as u64)
}

/// Reads `soft:hard`, or one number for both.
pub fn ulimit_in(text: &str) -> Option<(i64, i64)> {
    let (soft, hard) = text.split_once(':').unwrap_or((text, text));
    soft.parse().ok().zip(hard.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_the_units_of_podman() {
        let sizes = ["12", "12b", "64m", "64mb", "1GiB", "1.5g", "big", "1x", "99999999t"];
        let wanted = [12, 12, 64 << 20, 64 << 20, 1 << 30, 3 << 29].map(Some);
        assert_eq!(sizes.map(bytes_in), *[&wanted[..], &[None; 3]].concat());
    }
}
