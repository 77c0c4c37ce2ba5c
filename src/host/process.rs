//! Tells a process from a later one that has the same process id. Where there is no `/proc`, no
//! process can be identified.

use std::fs;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(all(test, feature = "agent"))]
use crate::agent::simulation::seams;

/// A process id together with the process's start time. It is part of stored formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// Clock ticks from boot to its start.
    pub start: u64,
}

impl ProcessId {
    pub fn of(pid: i32) -> Option<Self> {
        Some(Self { pid, start: Stat::of(pid)?.start })
    }

    pub fn is_alive(self) -> bool {
        Stat::of(self.pid).is_some_and(|stat| stat.start == self.start && !stat.is_zombie)
    }
}

/// Two fields of `/proc/PID/stat`. The `procfs` crate would read them, but it builds only on Linux.
struct Stat {
    is_zombie: bool,
    start: u64,
}

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The second field is the program's name, which may hold spaces and parentheses. The state
        // is the third, and the start time the 22nd.
        let mut fields = text.rsplit_once(')')?.1.split_whitespace();
        Some(Self { is_zombie: fields.next()? == "Z", start: fields.nth(18)?.parse().ok()? })
    }
}

/// Differs after each reboot. It is empty where the system does not say.
pub fn boot_id() -> String {
    #[cfg(all(test, feature = "agent"))]
    if let Some(id) = seams::boot_id() {
        return id;
    }
    static KNOWN: OnceLock<String> = OnceLock::new();
    let read = || fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let id = KNOWN.get().or_else(|| read().map(|id| KNOWN.get_or_init(|| id.trim().to_owned())));
    id.cloned().unwrap_or_default()
}

/// The time since the machine started, which no change of its clock affects.
pub fn uptime() -> Option<Duration> {
    #[cfg(all(test, feature = "agent"))]
    if seams::is_active() {
        return seams::uptime();
    }
    let text = fs::read_to_string("/proc/uptime").ok()?;
    Duration::try_from_secs_f64(text.split_whitespace().next()?.parse().ok()?).ok()
}

#[cfg(all(test, feature = "agent"))]
mod tests {
    use super::*;

    #[test]
    fn the_start_time_is_the_one_that_procfs_reads() {
        let expected = procfs::process::Process::myself().unwrap().stat().unwrap();
        let own = ProcessId::of(expected.pid).unwrap();
        assert_eq!(own.start, expected.starttime);
        assert!(own.is_alive());
        assert!(!ProcessId { start: own.start + 1, ..own }.is_alive());
    }
}
