//! Asking systemd for a place among its cgroups, since it wants one writer for each subtree.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const START_TIMEOUT: Duration = Duration::from_secs(30);

pub fn runs_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Starts a unit that only sleeps, whose cgroup is delegated. It is stopped after the agent at a shutdown, so the
/// agent does not take the end of its tasks for failures.
pub async fn start_delegated_unit(name: &str) -> Result<(), String> {
    let properties = [
        "Type=exec",
        "Delegate=yes",
        "TasksMax=infinity",
        "OOMPolicy=continue",
        "Before=trueup-agent.service",
    ];
    let mut start = Command::new("systemd-run");
    start.args([
        "--quiet",
        "--collect",
        "--slice=system.slice",
        "--description=trueup's exec tasks",
        "--unit",
        name,
    ]);
    start.args(properties.map(|it| format!("--property={it}"))).args(["sleep", "infinity"]);
    let ended =
        tokio::time::timeout(START_TIMEOUT, start.stdin(Stdio::null()).kill_on_drop(true).output())
            .await;
    let ended = ended
        .map_err(|_| "systemd-run did not end in time")?
        .map_err(|it| format!("systemd-run: {it}"))?;
    ended
        .status
        .success()
        .then_some(())
        .ok_or_else(|| String::from_utf8_lossy(&ended.stderr).trim().to_owned())
}

/// A command that runs its arguments outside this login, whose processes systemd may kill at logout. A user's
/// own manager outlives the login only with linger.
pub fn outside_this_login() -> Option<Command> {
    let is_in_login = std::fs::read_to_string("/proc/self/cgroup").ok()?.contains(":/user.slice/");
    let is_root = rustix::process::geteuid().is_root();
    let lingers = || {
        std::env::var_os("USER")
            .is_some_and(|it| Path::new("/var/lib/systemd/linger").join(it).exists())
    };
    (runs_systemd() && is_in_login && (is_root || lingers())).then(|| {
        let mut scope = Command::new("systemd-run");
        scope.args((!is_root).then_some("--user")).args([
            "--scope",
            "--quiet",
            "--collect",
            "--description=trueup agent",
        ]);
        scope.args(["--property=Delegate=yes", "--property=TasksMax=infinity", "--"]);
        scope
    })
}
