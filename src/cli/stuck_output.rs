//! Lets SIGINT and SIGTERM end a command that catches them, even while it is blocked on output that
//! nobody reads.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::signal::unix::{SignalKind, signal};

use super::exit::Exit;
use super::output;

/// After a signal, a stream that takes nothing for this long counts as stuck.
const STUCK_AFTER: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const CHECK_EVERY: std::time::Duration = std::time::Duration::from_millis(100);

/// Call it where a command starts to catch the signals. It uses a thread and a runtime of its own,
/// because all those of the command may be waiting for the blocked write.
pub fn exit_on_signal() -> io::Result<()> {
    if output::stderr_queue().is_some() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let signals = {
        let _context = runtime.enter();
        signal(SignalKind::interrupt()).and_then(|it| Ok((it, signal(SignalKind::terminate())?)))
    };
    let (mut interrupt, mut terminate) = match signals {
        Ok(signals) => signals,
        Err(error) => {
            // Dropping a runtime inside another one panics.
            runtime.shutdown_background();
            return Err(error);
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        while !is_stuck(io::stdout().as_fd()) && !is_stuck(io::stderr().as_fd()) {
            std::thread::sleep(CHECK_EVERY);
        }
        std::process::exit(Exit::Interrupted.code().into());
    })?;
    Ok(())
}

fn is_stuck(stream: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&STUCK_AFTER)) == Ok(0)
}
