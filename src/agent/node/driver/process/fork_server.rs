//! The agent's handle on the fork server, the process that forks supervisors. The server is started
//! for the first task, and again if it has been killed.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::agent::node::driver::descriptor::send_descriptors;
use crate::agent::node::driver::own_program::own_program;
use crate::agent::node::supervise::SUPERVISE_ARGUMENT;
use crate::host::ProcessId;

pub struct ForkServer {
    /// The limit on open files that the agent was started with. Tasks get this limit.
    pub(super) open_files: Option<u64>,
    pub(super) data_dir: PathBuf,
    socket: Mutex<Option<UnixStream>>,
    process: parking_lot::Mutex<Option<ProcessId>>,
}

impl ForkServer {
    /// Raises the agent's limit on open files as far as it may, because the agent holds a socket
    /// for each task.
    pub fn new(data_dir: PathBuf) -> Self {
        let original = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: original.maximum, ..original });
        let (socket, process) = Default::default();
        Self { open_files: original.current, data_dir, socket, process }
    }

    /// Forks a new supervisor, which takes over this listening socket.
    pub(super) async fn fork(&self, listener: BorrowedFd<'_>) -> io::Result<()> {
        let mut socket = self.socket.lock().await;
        if let Some(socket) = &mut *socket
            && send_descriptors(socket, b"\n", &[listener]).await.is_ok()
        {
            return Ok(());
        }
        send_descriptors(socket.insert(self.start()?), b"\n", &[listener]).await
    }

    /// Ends a server that may be frozen. The starts that wait for it fail, and the next one gets a
    /// new server.
    pub(super) fn kill(&self) {
        drop(self.process.lock().take().map(ProcessId::kill));
    }

    fn start(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = own_program(SUPERVISE_ARGUMENT, &self.data_dir);
        // The child is not waited for, because the runtime reaps it.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        *self.process.lock() = command.spawn()?.id().and_then(|pid| ProcessId::of(pid as i32));
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    }
}
