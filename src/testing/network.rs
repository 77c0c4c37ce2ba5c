//! Network namespaces that have only loopback. They have no names, and end with their last user.

use std::fs::File;
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::process::Background;

pub struct NetworkNamespace(File);

impl NetworkNamespace {
    /// Makes a namespace, or returns `None` if this user may not.
    pub fn create() -> Option<Self> {
        let create = || {
            // SAFETY: only the network namespace is unshared, not the table of file descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.ok()?;
            bring_loopback_up();
            Some(Self::of_this_thread())
        };
        std::thread::spawn(create).join().unwrap()
    }

    fn of_this_thread() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    fn move_this_thread_in(&self) -> std::io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Moves the calling thread into the namespace, until the result is dropped.
    pub fn enter(&self) -> PrivateNetwork {
        let outside = Self::of_this_thread();
        self.move_this_thread_in().unwrap();
        PrivateNetwork { outside }
    }

    /// Makes the command start inside the namespace.
    pub fn confine(&self, command: &mut Command) {
        let namespace = self.duplicate();
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || namespace.move_this_thread_in()) };
    }

    /// Runs a program that must succeed inside the namespace.
    pub fn run(&self, program: &str, arguments: &[&str]) {
        let mut command = Command::new(program);
        self.confine(&mut command);
        Background::start(command.args(arguments)).finish().exits(0);
    }

    /// Another handle on the same namespace.
    pub fn duplicate(&self) -> Self {
        Self(self.0.try_clone().unwrap())
    }

    /// The other processes that are in the namespace. Only this test can have started them.
    pub fn processes(&self) -> Vec<i32> {
        let own = std::fs::read_link(self.path()).unwrap();
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok());
        let is_inside =
            |pid: &i32| std::fs::read_link(format!("/proc/{pid}/ns/net")).is_ok_and(|it| it == own);
        pids.filter(|pid| *pid != std::process::id() as i32).filter(is_inside).collect()
    }

    /// The path by which another process, such as `ip`, can name the namespace.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

fn bring_loopback_up() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    // SAFETY: zeroes are a valid `ifreq`, and the call only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    assert_eq!(result, 0, "cannot bring loopback up");
}

/// While this lives, the thread that made it is in a network namespace that has only loopback. So
/// are the threads and programs that it starts meanwhile.
pub struct PrivateNetwork {
    outside: NetworkNamespace,
}

impl PrivateNetwork {
    /// Enters a new namespace, or returns `None` if this user may not make one.
    pub fn enter() -> Option<Self> {
        Some(NetworkNamespace::create()?.enter())
    }
}

impl Drop for PrivateNetwork {
    fn drop(&mut self) {
        self.outside.move_this_thread_in().unwrap();
    }
}
