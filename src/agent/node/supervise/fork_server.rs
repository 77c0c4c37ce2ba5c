//! The process that supervisors are forked from. A fork is far quicker than starting this large
//! program anew, and all supervisors share the pages that loading it has touched.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use super::connection::Peer;

/// The agent sends a listening socket for each task. This returns, with that socket, in each new
/// supervisor; the nursery itself gets `None` once the agent is gone.
pub fn run() -> io::Result<Option<UnixListener>> {
    shed_what_was_inherited()?;
    rustix::process::setsid()?;
    rustix::process::umask(0o022.into());
    rustix::thread::set_name(c"trueup-nursery")?;
    let mut agent = Peer::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    // If a supervisor kept the agent's line open, the agent would miss the nursery's death.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    // SAFETY: ignoring a signal runs no code. It has the kernel reap the supervisors.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };

    while agent.receive().is_ok() {
        while agent.next_line().is_some() {}
        while let Some(listener) = agent.descriptors.pop() {
            // SAFETY: this process has one thread, so the child is a whole copy of it. If there is
            // no child, the socket closes, and the agent takes that for a failed start.
            if unsafe { libc::fork() } == 0 {
                return Ok(Some(listener.into()));
            }
        }
    }
    Ok(None)
}

/// Whoever started the agent may have left descriptors open and signals ignored, as a shell does
/// with SIGINT for what it runs with `&`. Tasks would inherit both.
fn shed_what_was_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // SAFETY: nothing in this process owns a descriptor yet. To the kernel, zeros are the default
    // action; it is asked directly because the C library refuses the signals that it reserves.
    unsafe {
        for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
            libc::close(descriptor);
        }
        let (default, no_answer) = ([0_u64; 4], std::ptr::null_mut::<u64>());
        for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default, no_answer, size_of::<u64>());
        }
    }
    Ok(())
}
