//! The agent's end of the process that forks supervisors. It is started for the first task, and
//! again if it has been killed.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::agent::node::driver::descriptor::send_descriptors;
use crate::agent::node::supervise::MODE;

pub struct Nursery {
    /// The limit that the agent was started with, which tasks get.
    pub(super) open_files: Option<u64>,
    data_dir: PathBuf,
    socket: Mutex<Option<UnixStream>>,
}

impl Nursery {
    /// The agent holds a socket for each task, so it takes all the open files that it may have.
    pub fn new(data_dir: PathBuf) -> Self {
        let usual = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: usual.maximum, ..usual });
        Self { open_files: usual.current, data_dir, socket: Mutex::default() }
    }

    /// Has a new supervisor take over this listening socket.
    pub(super) async fn fork(&self, listener: BorrowedFd<'_>) -> io::Result<()> {
        let mut socket = self.socket.lock().await;
        if let Some(socket) = &mut *socket
            && send_descriptors(socket, b"\n", &[listener]).await.is_ok()
        {
            return Ok(());
        }
        send_descriptors(socket.insert(self.start()?), b"\n", &[listener]).await
    }

    fn start(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This path is the running program even when the file on disk has been replaced.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("trueup").arg(MODE).arg(&self.data_dir).current_dir("/").env_clear();
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        // The runtime reaps it.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    }
}
