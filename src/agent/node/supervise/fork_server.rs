//! The fork server is the process that supervisors are forked from. A fork is far quicker than
//! starting this large program again, and all supervisors share the memory pages that loading it
//! has touched.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use super::connection::AgentConnection;

/// Forks a supervisor for each listening socket that the agent sends. In each new supervisor, this
/// returns that socket. In the fork server, it returns `None` once the agent is gone.
pub fn run() -> io::Result<Option<UnixListener>> {
    reset_inherited_state()?;
    rustix::process::setsid()?;
    rustix::process::umask(0o022.into());
    rustix::thread::set_name(c"trueup-nursery")?;
    let mut agent = AgentConnection::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    // Supervisors must not inherit the agent's socket as standard input. It would stay open, and
    // the agent would not notice the fork server's death.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    // With SIGCHLD ignored, the kernel reaps the supervisors.
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };

    while agent.receive().is_ok() {
        while agent.next_line().is_some() {}
        while let Some(listener) = agent.descriptors.pop() {
            // SAFETY: this process has one thread, so the child is a complete copy of it. If the
            // fork fails, the socket is closed, and the agent treats that as a failed start.
            if unsafe { libc::fork() } == 0 {
                return Ok(Some(listener.into()));
            }
        }
    }
    Ok(None)
}

/// Whoever started the agent may have left descriptors open and signals ignored, as a shell does
/// with SIGINT for what it runs with `&`. Tasks would inherit both.
fn reset_inherited_state() -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // SAFETY: nothing in this process owns a descriptor yet, and a `sigaction` of all zeros is the
    // default action. The kernel is called directly because the C library refuses to change the
    // signals that it reserves.
    unsafe {
        for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
            libc::close(descriptor);
        }
        let (default, no_old_action) = ([0_u64; 4], std::ptr::null_mut::<u64>());
        for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGPIPE) {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default,
                no_old_action,
                size_of::<u64>(),
            );
        }
    }
    Ok(())
}
