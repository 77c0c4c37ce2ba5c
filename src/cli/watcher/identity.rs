//! Who holds a source's lock, and whether that process is known to have died.

use crate::gitops::watch::Holder;
use crate::host::{ProcessId, boot_id};

pub fn own() -> Holder {
    let pid = rustix::process::getpid().as_raw_pid();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    // Without /proc, a random start still tells this process from its successor.
    let start = ProcessId::of(pid).map_or_else(|| fastrand::u64(..), |process| process.start);
    Holder { host, pid, realm: realm().unwrap_or_default(), start }
}

pub fn has_died(holder: &Holder) -> bool {
    realm().is_some_and(|realm| realm == holder.realm)
        && !ProcessId { pid: holder.pid, start: holder.start }.is_alive()
}

/// One boot, one set of process ids, and one user, because /proc may hide another's processes.
fn realm() -> Option<String> {
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    let boot = Some(boot_id()).filter(|id| !id.is_empty())?;
    Some(format!("{boot} {} {}", namespace.display(), rustix::process::geteuid().as_raw()))
}
