//! One connection from the agent, as the supervisor sees it.

use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;

use super::protocol::{Reply, to_line};

pub struct Peer {
    pub socket: UnixStream,
    /// Descriptors that came with the lines read so far.
    pub descriptors: Vec<OwnedFd>,
    /// The command that runs for this peer.
    pub command: Option<Pid>,
    unread: Vec<u8>,
}

impl Peer {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, descriptors: Vec::new(), command: None, unread: Vec::new() }
    }

    /// Reads once. An error means that the peer is gone.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut bytes = [0; 4096];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let count = recvmsg(&self.socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        self.unread.extend_from_slice(&bytes[..count]);
        Ok(())
    }

    pub fn next_line(&mut self) -> Option<Vec<u8>> {
        let end = self.unread.iter().position(|&byte| byte == b'\n')?;
        let rest = self.unread.split_off(end + 1);
        Some(std::mem::replace(&mut self.unread, rest))
    }

    /// A peer that has gone reads the record's file instead, so failure is of no interest.
    pub fn send(&self, reply: &Reply) {
        let _ = to_line(reply).and_then(|line| (&self.socket).write_all(&line));
    }
}
