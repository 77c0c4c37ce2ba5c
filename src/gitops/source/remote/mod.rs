//! Fetching a remote repository into a disposable cache, within a deadline.
//!
//! libgit2 cannot be interrupted while it resolves a name or waits for a slow server, so the
//! transfer runs in a child process. At the deadline, that process is killed along with everything
//! that it started.

mod cache;
mod credentials;
mod http_settings;
mod known_hosts;
mod request;
mod transfer;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use git2::{Oid, Repository};
use rustix::process::{Pid, Signal, kill_process_group};

pub use cache::Cache;
pub use credentials::token as git_token;
pub use transfer::{FETCHED_HEAD, fetch_if_asked};

use super::url;
use crate::model::Nanos;
use request::FetchRequest;

#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub url: &'a str,
    /// The URL that the user gave for the source. The user's token or key is sent only to that
    /// server.
    pub source_url: &'a str,
    pub timeout: Duration,
}

pub struct FetchedRepository {
    pub repository: Repository,
    pub cache: Cache,
    /// While this lock is held, no other command moves the cache's branches and tags.
    pub lock: File,
}

impl Remote<'_> {
    /// Fetches every branch and tag, and `wanted` too if it is another ref or a commit's id.
    pub fn fetch(&self, wanted: Option<&str>) -> Result<FetchedRepository, String> {
        self.fetch_unless(wanted, |_| false)
    }

    /// Fetches only if the cache does not have the commit.
    pub fn fetch_commit(&self, id: Oid) -> Result<FetchedRepository, String> {
        self.fetch_unless(Some(&id.to_string()), |cached| cached.find_commit(id).is_ok())
    }

    fn fetch_unless(
        &self,
        wanted: Option<&str>,
        is_cached: impl Fn(&Repository) -> bool,
    ) -> Result<FetchedRepository, String> {
        let deadline = Instant::now() + self.timeout;
        let shown = url::without_credentials(self.url);
        let fetch = || {
            let cache = Cache::of(&shown)?;
            let lock = cache.lock(deadline)?;
            if !Repository::open_bare(&cache.folder).is_ok_and(|cached| is_cached(&cached)) {
                let request = FetchRequest {
                    url: self.url.to_owned(),
                    source_url: self.source_url.to_owned(),
                    wanted: wanted.map(str::to_owned),
                    folder: cache.folder.clone().into(),
                };
                self.transfer(&request, deadline)?;
            }
            let repository = Repository::open_bare(&cache.folder);
            let repository = repository.map_err(|error| io::Error::other(error.message()))?;
            io::Result::Ok(FetchedRepository { repository, cache, lock })
        };
        fetch().map_err(|error| format!("cannot fetch {shown}: {error}"))
    }

    fn transfer(&self, request: &FetchRequest, deadline: Instant) -> io::Result<()> {
        let request = serde_json::to_string(request)?;
        let mut child = Command::new(own_executable()?)
            .arg0(env!("CARGO_PKG_NAME"))
            .arg(transfer::MODE)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        // The child exits when its input closes, so it does not outlive a command that is killed.
        let (mut input, output) = (child.stdin.take(), child.stdout.take());
        if let Some(input) = &mut input {
            // If the child has already died, its exit status reports that below.
            let _ = writeln!(input, "{request}");
        }
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut reason = String::new();
            let _ = output.map(|mut output| output.read_to_string(&mut reason));
            sender.send(reason)
        });
        let reason = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        if reason.is_err() {
            let _ = child.kill();
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let status = child.wait()?;
        Err(io::Error::other(match reason {
            Ok(_) if status.success() => return Ok(()),
            Ok(reason) if reason.is_empty() => format!("the transfer ended with {status}"),
            Ok(reason) => reason,
            Err(_) => {
                format!("it did not finish within {} (--fetch-timeout)", Nanos::from(self.timeout))
            }
        }))
    }
}

/// On Linux, `/proc/self/exe` starts the running binary even after an upgrade has replaced or
/// deleted its file, which a long-lived watcher relies on. Other systems have only the file's path.
fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
