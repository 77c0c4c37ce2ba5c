//! A simulated machine: all that outlasts its agent.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::disk::Disk;
use crate::host::DataDir;
use crate::model::Nanos;

/// Shorter than the default, so that short histories still lose nodes.
pub const HEARTBEAT_GRACE_SECONDS: u64 = 6;

pub struct Machine {
    pub number: usize,
    pub name: String,
    pub is_server: bool,
    pub compacts_early: bool,
    pub data_dir: DataDir,
    pub disk: Arc<Disk>,
    /// How far the wall clock is ahead.
    pub clock_error: Mutex<Nanos>,
    /// The time of the last power cut.
    pub booted_at: Mutex<Duration>,
}

impl Machine {
    pub fn new(root: &Path, number: usize, is_server: bool) -> Self {
        let name = format!("{}-{number}", if is_server { "server" } else { "worker" });
        let data_dir = DataDir::locate(Some(&root.join(&name))).unwrap();
        data_dir.prepare().unwrap();
        let no_engine = format!(r#"config {{ endpoint = "unix://{}/no-engine" }}"#, root.display());
        // A threshold of 0 makes the node collect as if its disk were filling up.
        let threshold = fastrand::choice([0, 100, 100]).unwrap();
        let settings = format!(
            r#"
            name = "{name}"
            client {{
              cpu_total_compute        = 8000
              memory_total_mb          = 8000
              gc_max_allocs            = 2
              gc_interval              = "5s"
              gc_disk_usage_threshold  = {threshold}
              gc_inode_usage_threshold = 100
            }}
            server {{ heartbeat_grace = "{HEARTBEAT_GRACE_SECONDS}s" }}
            plugin "docker" {{
              {no_engine}
            }}
            plugin "podman" {{
              {no_engine}
            }}
            "#
        );
        std::fs::write(data_dir.settings_file(), settings).unwrap();
        let (disk, clock_error, booted_at) = <(Arc<Disk>, _, _)>::default();
        disk.write_back(data_dir.path());
        let compacts_early = fastrand::bool();
        Self { number, name, is_server, compacts_early, data_dir, disk, clock_error, booted_at }
    }

    pub fn address(&self) -> String {
        format!("{}:4646", self.name)
    }
}
