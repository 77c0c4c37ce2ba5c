//! The agent's end of a supervisor's socket, and the record that a supervisor leaves behind.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use super::fork_server::Nursery;
use crate::agent::node::driver::descriptor::send_descriptors;
use crate::agent::node::driver::{Control, Run};
use crate::agent::node::lifecycle::TaskNews;
use crate::agent::node::supervise::{Launch, Record, Reply, Request, to_line};

pub struct Link(Lines<BufReader<UnixStream>>);

/// A socket's path holds only 107 bytes, so it is reached through an open folder.
fn socket_path(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into()
}

pub fn record_path(run: &Run) -> PathBuf {
    run.records.join("run.json")
}

/// `None` if this run never got as far as a record.
pub fn read_record(run: &Run) -> Option<Record> {
    let record: Record = serde_json::from_slice(&fs::read(record_path(run)).ok()?).ok()?;
    (record.run == run.number).then_some(record)
}

impl Link {
    pub async fn launch(fork_server: &Nursery, run: &Run, launch: &Launch) -> io::Result<Self> {
        let folder = File::open(&run.records)?;
        let _ = fs::remove_file(socket_path(&folder));
        let listener = std::os::unix::net::UnixListener::bind(socket_path(&folder))?;
        let mut link = Self::connect(run).await?;

        fork_server.fork(listener.as_fd()).await?;
        drop(listener);
        link.socket().write_all(&to_line(launch)?).await?;
        Ok(link)
    }

    pub async fn connect(run: &Run) -> io::Result<Self> {
        let socket = UnixStream::connect(socket_path(&File::open(&run.records)?)).await?;
        Ok(Self(BufReader::with_capacity(512, socket).lines()))
    }

    /// `None` only when the supervisor is surely gone. To take any other error for that, such as
    /// running out of descriptors, would start the task twice.
    pub async fn find(run: &Run, control: &Control) -> Option<Self> {
        let mut told = false;
        loop {
            match Self::connect(run).await {
                Ok(link) => return Some(link),
                Err(error)
                    if [libc::ENOENT, libc::ECONNREFUSED]
                        .map(Some)
                        .contains(&error.raw_os_error()) =>
                {
                    return None;
                }
                Err(error) if !std::mem::replace(&mut told, true) => {
                    control.tell(TaskNews::Waiting(format!("waiting to reach the task: {error}")));
                }
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    fn socket(&mut self) -> &mut UnixStream {
        self.0.get_mut().get_mut()
    }

    /// `None` once the supervisor is gone.
    pub async fn receive(&mut self) -> Option<Reply> {
        loop {
            if let Ok(reply) = serde_json::from_str(&self.0.next_line().await.ok()??) {
                return Some(reply);
            }
        }
    }

    pub async fn send(&mut self, request: &Request) -> io::Result<()> {
        self.socket().write_all(&to_line(request)?).await
    }

    pub async fn send_with(
        &mut self,
        request: &Request,
        stdio: [BorrowedFd<'_>; 3],
    ) -> io::Result<()> {
        send_descriptors(self.socket(), &to_line(request)?, &stdio).await
    }
}
