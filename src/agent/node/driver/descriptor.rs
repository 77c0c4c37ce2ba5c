//! File descriptors in async code: waiting for one, and sending some over a Unix socket.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// Makes the descriptor non-blocking and registers it with the runtime.
pub fn to_async_fd(descriptor: impl Into<OwnedFd>) -> io::Result<AsyncFd<OwnedFd>> {
    let descriptor = descriptor.into();
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` stays open and keeps its number for as long as it is owned.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Sends `line` with at most three descriptors attached.
pub async fn send_descriptors(
    socket: &mut UnixStream,
    line: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        Ok(sendmsg(&*socket, &[IoSlice::new(line)], &mut control, SendFlags::NOSIGNAL)?)
    };
    let sent = socket.async_io(Interest::WRITABLE, send).await?;
    socket.write_all(&line[sent..]).await
}
