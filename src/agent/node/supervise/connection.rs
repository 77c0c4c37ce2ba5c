//! One connection from the agent, as the supervisor sees it.

use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::Pid;

use super::protocol::{SupervisorReply, to_line};

pub struct AgentConnection {
    pub socket: UnixStream,
    /// Descriptors that came with the lines read so far.
    pub descriptors: Vec<OwnedFd>,
    /// The running command that was requested on this connection.
    pub command: Option<Pid>,
    unread: Vec<u8>,
}

impl AgentConnection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, descriptors: Vec::new(), command: None, unread: Vec::new() }
    }

    /// Reads from the socket once. An error means that the agent has closed the connection.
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

    /// Errors are ignored, because an agent that misses a reply reads the record's file instead.
    pub fn send(&self, reply: &SupervisorReply) {
        let _ = to_line(reply).and_then(|line| (&self.socket).write_all(&line));
    }
}
