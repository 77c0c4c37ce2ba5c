//! A command beside a process task. The supervisor starts it, so it is confined exactly as the
//! task is; the agent only carries its input and output.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use bytes::Bytes;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::client::Link;
use crate::agent::node::driver::{ExecInput, ExecSession, Run, awaitable};
use crate::agent::node::supervise::{Outcome, Reply, Request, Stream};

/// What a command left in the background may hold its output open; this much silence ends it.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

type End = AsyncFd<OwnedFd>;

pub async fn run(run: &Run, session: ExecSession) -> io::Result<i32> {
    let ExecSession { argv, terminal, input, output } = session;
    let (theirs, [stdin, stdout, stderr]) = if terminal { open_terminal()? } else { open_pipes()? };
    let mut link = Link::connect(run).await?;
    link.send_with(&Request::Exec { argv, terminal }, theirs.each_ref().map(AsFd::as_fd)).await?;
    drop(theirs);

    let ended = tokio_util::sync::CancellationToken::new();
    let outcome = async {
        let _tell_the_others = ended.drop_guard_ref();
        loop {
            match link.receive().await {
                Some(Reply::Ran(outcome)) => return Ok(outcome),
                Some(Reply::Record(_)) => {}
                None => return Err(io::Error::other("the task ended")),
            }
        }
    };
    let quiet = || async {
        ended.cancelled().await;
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    let copy = async |from: Option<End>, stream| {
        let Some(from) = from else { return };
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let read = from
                .async_io(Interest::READABLE, |from| Ok(rustix::io::read(from, &mut buffer[..])?));
            let count = tokio::select! {
                biased;
                count = read => count.unwrap_or(0),
                () = quiet() => 0,
            };
            if count == 0
                || output.send((stream, Bytes::copy_from_slice(&buffer[..count]))).await.is_err()
            {
                return;
            }
        }
    };
    let fed = ended.run_until_cancelled(feed(input, stdin, terminal));
    match tokio::join!(outcome, fed, copy(stdout, Stream::Stdout), copy(stderr, Stream::Stderr)).0?
    {
        Outcome::Exited(code) => Ok(code),
        Outcome::Signalled(signal) => Ok(128 + signal),
        Outcome::NotStarted { why, .. } => Err(io::Error::other(why)),
    }
}

async fn feed(mut input: mpsc::Receiver<ExecInput>, mut stdin: Option<End>, terminal: bool) {
    while let Some(message) = input.recv().await {
        let Some(end) = &stdin else { continue };
        let mut bytes = match message {
            ExecInput::Data(bytes) => bytes,
            // A terminal cannot be half closed: Ctrl-D is its end of input.
            ExecInput::End if terminal => Bytes::from_static(b"\x04"),
            ExecInput::End => {
                stdin = None;
                continue;
            }
            ExecInput::Resize { rows, columns } => {
                let _ = tcsetwinsize(
                    end,
                    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
                );
                continue;
            }
        };
        while !bytes.is_empty() {
            let written =
                end.async_io(Interest::WRITABLE, |end| Ok(rustix::io::write(end, &bytes)?)).await;
            bytes = bytes.slice(written.unwrap_or(bytes.len())..);
        }
    }
}

/// The command's three streams, and our ends of them.
type Streams = ([OwnedFd; 3], [Option<End>; 3]);

fn ours(end: impl Into<OwnedFd>) -> io::Result<Option<End>> {
    awaitable(end).map(Some)
}

fn open_pipes() -> io::Result<Streams> {
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let theirs = [stdin.0.into(), stdout.1.into(), stderr.1.into()];
    Ok((theirs, [ours(stdin.1)?, ours(stdout.0)?, ours(stderr.0)?]))
}

fn open_terminal() -> io::Result<Streams> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let peer = || ioctl_tiocgptpeer(&master, flags);
    let theirs = [peer()?, peer()?, peer()?];
    Ok((theirs, [ours(master.try_clone()?)?, ours(master)?, None]))
}
