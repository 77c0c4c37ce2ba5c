//! Starts the agent in the background, and waits for one to come or go.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::Instant;

use super::AgentError;
use crate::host::DataDir;

const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(30);
/// Another process's socket and lock give no event to wait on.
const LOOK_AGAIN: Duration = Duration::from_millis(3);
/// An agent that loses the race for the lock exits, and the winner may be one that is stopping.
const MOST_SPAWNS: usize = 3;
const LOG_LINES_SHOWN: usize = 10;

/// All that a background agent gets of its starter's environment. `docs/reconciling.md` lists them.
const INHERITED: [&str; 14] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "XDG_RUNTIME_DIR",
    "DOCKER_HOST",
    "DOCKER_CONFIG",
    "CONTAINER_HOST",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Started {
    Already,
    Now,
}

/// Of several commands that do this at once, one agent wins the lock and all use that one.
pub async fn ensure_running(data_dir: &DataDir) -> Result<Started, AgentError> {
    data_dir.prepare()?;
    let socket = data_dir.socket()?;
    let deadline = Instant::now() + START_LIMIT;
    let (mut child, mut spawns) = (None::<Child>, 0);
    while UnixStream::connect(&socket.path).await.is_err() {
        let exited = child.as_mut().and_then(|child| child.try_wait().ok().flatten());
        if (child.is_none() || exited.is_some()) && data_dir.agent_pid()?.is_none() {
            if let Some(status) = exited.filter(|_| spawns == MOST_SPAWNS) {
                return Err(did_not_start(data_dir, format!("ended at once ({status})")));
            }
            // A mistake in the settings is better told here than found in a log.
            super::read_settings(data_dir, None)?;
            data_dir.membership()?.map_or(Ok(()), |it| data_dir.check(&it))?;
            child = Some(spawn(data_dir).map_err(AgentError::at(data_dir.log_file()))?);
            spawns += 1;
        }
        if Instant::now() > deadline {
            return Err(did_not_start(data_dir, format!("did not answer within {START_LIMIT:?}")));
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    let ours = child.and_then(|child| child.id()).map(u32::cast_signed);
    Ok(if ours.is_some() && ours == data_dir.agent_pid()? {
        Started::Now
    } else {
        Started::Already
    })
}

/// An agent holds the lock before it answers. If it exits instead, the first request says so.
pub async fn wait_until_ready(data_dir: &DataDir) -> Result<(), AgentError> {
    let (socket, deadline) = (data_dir.socket()?, Instant::now() + START_LIMIT);
    while UnixStream::connect(&socket.path).await.is_err() && data_dir.agent_pid()?.is_some() {
        if Instant::now() > deadline {
            return Err(did_not_start(data_dir, format!("did not answer within {START_LIMIT:?}")));
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Ok(())
}

fn spawn(data_dir: &DataDir) -> io::Result<Child> {
    let log = File::options().create(true).append(true).open(data_dir.log_file())?;
    // After an upgrade the file has another name in /proc, and the new binary is the one to start.
    let binary =
        std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned();
    let mut command = Command::new(binary);
    command
        .args(["agent", "--background", "--data-dir"])
        .arg(data_dir.path())
        .current_dir("/")
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let inherited = open_descriptors()?;
    // SAFETY: between fork and exec this makes only system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            // A pipe of the caller's that stayed open in the agent would keep a CI job waiting.
            for &descriptor in &inherited {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        });
    }
    command.spawn()
}

/// Those besides the standard three.
fn open_descriptors() -> io::Result<Vec<i32>> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    Ok(names.filter_map(|name| name.to_str()?.parse().ok()).filter(|&number| number > 2).collect())
}

fn did_not_start(data_dir: &DataDir, what: String) -> AgentError {
    let text = std::fs::read_to_string(data_dir.log_file()).unwrap_or_default();
    let mut lines: Vec<_> = text.lines().collect();
    lines.dedup();
    let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
    AgentError::DidNotStart { what, log: data_dir.log_file(), tail }
}

pub async fn wait_until_gone(data_dir: &DataDir, pid: i32) -> Result<(), AgentError> {
    let deadline = Instant::now() + STOP_LIMIT;
    while data_dir.agent_pid()? == Some(pid) {
        if Instant::now() > deadline {
            return Err(AgentError::DidNotStop(pid));
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Ok(())
}
