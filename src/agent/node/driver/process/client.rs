//! The agent's end of a supervisor's socket, and the record that a supervisor leaves behind.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use super::fork_server::ForkServer;
use crate::agent::node::driver::descriptor::send_descriptors;
use crate::agent::node::driver::{Run, RunControl};
use crate::agent::node::lifecycle::TaskUpdate;
use crate::agent::node::supervise::{
    LaunchSpec, SupervisorRecord, SupervisorReply, SupervisorRequest, to_line,
};
use crate::host::boot_id;

/// A connection to one supervisor.
pub struct SupervisorClient(Lines<BufReader<UnixStream>>);

/// A socket's path can be only 107 bytes long, so the socket is reached through an open folder.
fn socket_path(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into()
}

pub fn record_path(run: &Run) -> PathBuf {
    run.record_folder.join("run.json")
}

/// Returns `None` if no record was written for this run, and an error if it cannot be read.
pub fn read_record(run: &Run) -> io::Result<Option<SupervisorRecord>> {
    let record: SupervisorRecord = match fs::read(record_path(run)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => serde_json::from_slice(&json?)?,
    };
    Ok((record.run == run.number).then_some(record))
}

/// Fails with the file at fault unless the supervisor or its record can say how the run is doing.
pub fn check_records(run: &Run, has_started: bool) -> Result<(), PathBuf> {
    let socket = run.record_folder.join("socket");
    let check_files = || match read_record(run) {
        // A supervisor that has died leaves its socket behind, and one that lives must answer.
        Ok(Some(it))
            if it.outcome.is_none()
                && it.boot == boot_id()
                && (!socket.exists() || it.supervisor.is_alive()) =>
        {
            Err(socket.clone())
        }
        Ok(record) if record.is_some() || !has_started => Ok(()),
        _ => Err(record_path(run)),
    };
    let connect =
        || std::os::unix::net::UnixStream::connect(socket_path(&File::open(&run.record_folder)?));
    // A supervisor that ends between the first look and the connection writes its record anew.
    check_files().or_else(|_| connect().map(drop)).or_else(|_| check_files())
}

impl SupervisorClient {
    /// Has the fork server start a supervisor, and sends the supervisor what to run.
    pub async fn launch(
        fork_server: &ForkServer,
        run: &Run,
        launch: &LaunchSpec,
    ) -> io::Result<Self> {
        let folder = File::open(&run.record_folder)?;
        let _ = fs::remove_file(socket_path(&folder));
        let listener = std::os::unix::net::UnixListener::bind(socket_path(&folder))?;
        let mut supervisor = Self::connect(run).await?;

        fork_server.fork(listener.as_fd()).await?;
        drop(listener);
        supervisor.socket().write_all(&to_line(launch)?).await?;
        Ok(supervisor)
    }

    pub async fn connect(run: &Run) -> io::Result<Self> {
        let socket = UnixStream::connect(socket_path(&File::open(&run.record_folder)?)).await?;
        Ok(Self(BufReader::with_capacity(512, socket).lines()))
    }

    /// Connects to a supervisor that an earlier agent started. Returns `None` only when the
    /// supervisor is certainly gone. Any other error, such as running out of descriptors, is
    /// retried, because giving up would start the task a second time.
    pub async fn reconnect(run: &Run, control: &RunControl) -> Option<Self> {
        let mut has_reported_wait = false;
        loop {
            match Self::connect(run).await {
                Ok(supervisor) => return Some(supervisor),
                Err(error)
                    if [libc::ENOENT, libc::ECONNREFUSED]
                        .map(Some)
                        .contains(&error.raw_os_error()) =>
                {
                    return None;
                }
                Err(error) if !std::mem::replace(&mut has_reported_wait, true) => {
                    control.send_update(TaskUpdate::Waiting(format!(
                        "waiting to reach the task: {error}"
                    )));
                }
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    fn socket(&mut self) -> &mut UnixStream {
        self.0.get_mut().get_mut()
    }

    /// Returns `None` once the supervisor is gone. Lines that do not parse are skipped.
    pub async fn receive(&mut self) -> Option<SupervisorReply> {
        loop {
            if let Ok(reply) = serde_json::from_str(&self.0.next_line().await.ok()??) {
                return Some(reply);
            }
        }
    }

    pub async fn send(&mut self, request: &SupervisorRequest) -> io::Result<()> {
        self.socket().write_all(&to_line(request)?).await
    }

    pub async fn send_with_stdio(
        &mut self,
        request: &SupervisorRequest,
        stdio: [BorrowedFd<'_>; 3],
    ) -> io::Result<()> {
        send_descriptors(self.socket(), &to_line(request)?, &stdio).await
    }
}
