//! Kills a process safely, and finds the processes below one.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::host::ProcessId;

impl ProcessId {
    pub fn kill(self) -> Option<std::os::fd::OwnedFd> {
        self.signal(Signal::KILL)
    }

    /// Signals the process, and returns a descriptor that is readable once it has ended. The
    /// descriptor is opened before the start time is checked, so the id cannot be reused in
    /// between.
    pub fn signal(self, signal: Signal) -> Option<std::os::fd::OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid)?, PidfdFlags::empty()).ok()?;
        (self.is_alive() && pidfd_send_signal(&process, signal).is_ok()).then_some(process)
    }
}

fn stat(pid: i32) -> Option<procfs::process::Stat> {
    procfs::FromRead::from_file(format!("/proc/{pid}/stat")).ok()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn kernel_lists_children() -> bool {
    fs::exists("/proc/thread-self/children").unwrap_or(false)
}

pub fn children(parent: i32) -> Vec<i32> {
    if !kernel_lists_children() {
        // This kernel was built without that file, so every process is examined.
        let is_child = |pid: &i32| stat(*pid).is_some_and(|stat| stat.ppid == parent);
        return numbered_entries("/proc").filter(is_child).collect();
    }
    let mut found = Vec::new();
    for thread in numbered_entries(&format!("/proc/{parent}/task")) {
        let list = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
        let list = list.unwrap_or_default();
        found.extend(list.split_whitespace().filter_map(|pid| pid.parse::<i32>().ok()));
    }
    found
}

pub fn descendants(root: i32) -> Vec<i32> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// For measuring many tasks at once. Where every process must be examined to find one's children, that
/// is done once for all who ask within a moment.
pub fn recent_descendants(root: i32) -> Vec<i32> {
    type ByParent = HashMap<i32, Vec<i32>>;
    const MAX_AGE: Duration = Duration::from_millis(400);
    static CHILDREN: Mutex<Option<(Instant, ByParent)>> = Mutex::new(None);
    if kernel_lists_children() {
        return descendants(root);
    }
    let mut known = CHILDREN.lock();
    known.take_if(|(read_at, table)| read_at.elapsed() > MAX_AGE || !table.contains_key(&root));
    let (_, table) = known.get_or_insert_with(|| {
        let mut table = HashMap::<_, Vec<_>>::new();
        for stat in numbered_entries("/proc").filter_map(stat) {
            table.entry(stat.ppid).or_default().push(stat.pid);
        }
        (Instant::now(), table)
    });
    let (mut found, mut seen) = (vec![root], HashSet::from([root]));
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(table.get(&parent).into_iter().flatten().filter(|it| seen.insert(**it)));
        next += 1;
    }
    found.split_off(1)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_process_with_another_start_time_is_never_signalled() {
        let mut bystander = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let real = ProcessId::of(bystander.id() as i32).unwrap();
        let earlier = ProcessId { start: real.start - 1, ..real };

        assert!(earlier.kill().is_none());
        assert!(real.is_alive());
        assert!(real.kill().is_some());
        assert_eq!(bystander.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}
