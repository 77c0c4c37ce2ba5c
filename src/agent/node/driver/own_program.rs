//! Starts this binary again, in one of the hidden modes that outlive the agent.

use std::path::Path;

use tokio::process::Command;

/// It gets nothing of the agent's environment but what it needs in order to load.
pub fn own_program(mode: &str, data_dir: &Path) -> Command {
    // This path is the running program even when the file on disk has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("trueup").arg(mode).arg(data_dir).current_dir("/").env_clear();
    command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    command
}
