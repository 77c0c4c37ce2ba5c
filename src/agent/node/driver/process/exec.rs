//! Runs a command beside a process task. The supervisor starts the command, so it is confined
//! exactly as the task is. The agent only carries its input and output.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use bytes::Bytes;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::client::SupervisorClient;
use crate::agent::node::driver::{ExecInput, ExecSession, Run, to_async_fd};
use crate::agent::node::supervise::{ProcessOutcome, Stream, SupervisorReply, SupervisorRequest};

/// A background process may keep the output open after the command has ended, so copying stops
/// after this much silence.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

type AgentEnd = AsyncFd<OwnedFd>;

pub async fn run(run: &Run, session: ExecSession) -> io::Result<i32> {
    let ExecSession { argv, terminal, input, output } = session;
    let (command_ends, [stdin, stdout, stderr]) =
        if terminal { open_terminal()? } else { open_pipes()? };
    let mut supervisor = SupervisorClient::connect(run).await?;
    supervisor
        .send_with_stdio(
            &SupervisorRequest::Exec { argv, terminal },
            command_ends.each_ref().map(AsFd::as_fd),
        )
        .await?;
    drop(command_ends);

    let ended = tokio_util::sync::CancellationToken::new();
    let outcome = async {
        let _cancel_on_exit = ended.drop_guard_ref();
        loop {
            match supervisor.receive().await {
                Some(SupervisorReply::Ran(outcome)) => return Ok(outcome),
                Some(SupervisorReply::Record(_)) => {}
                None => return Err(io::Error::other("the task ended")),
            }
        }
    };
    let quiet = || async {
        ended.cancelled().await;
        tokio::time::sleep(LAST_OUTPUT_TIMEOUT).await;
    };
    let copy = async |from: Option<AgentEnd>, stream| {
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
    let input_copy = ended.run_until_cancelled(copy_input(input, stdin, terminal));
    match tokio::join!(
        outcome,
        input_copy,
        copy(stdout, Stream::Stdout),
        copy(stderr, Stream::Stderr)
    )
    .0?
    {
        ProcessOutcome::Exited(code) => Ok(code),
        ProcessOutcome::Signalled(signal) => Ok(128 + signal),
        ProcessOutcome::NotStarted { why, .. } => Err(io::Error::other(why)),
    }
}

async fn copy_input(
    mut input: mpsc::Receiver<ExecInput>,
    mut stdin: Option<AgentEnd>,
    terminal: bool,
) {
    while let Some(message) = input.recv().await {
        let Some(end) = &stdin else { continue };
        let mut bytes = match message {
            ExecInput::Data(bytes) => bytes,
            // A terminal cannot be half closed, so Ctrl-D marks the end of its input.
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

/// The command's standard input, output and error, and the agent's end of each.
type Streams = ([OwnedFd; 3], [Option<AgentEnd>; 3]);

fn agent_end(end: impl Into<OwnedFd>) -> io::Result<Option<AgentEnd>> {
    to_async_fd(end).map(Some)
}

fn open_pipes() -> io::Result<Streams> {
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    let command_ends = [stdin.0.into(), stdout.1.into(), stderr.1.into()];
    Ok((command_ends, [agent_end(stdin.1)?, agent_end(stdout.0)?, agent_end(stderr.0)?]))
}

fn open_terminal() -> io::Result<Streams> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let peer = || ioctl_tiocgptpeer(&master, flags);
    let command_ends = [peer()?, peer()?, peer()?];
    Ok((command_ends, [agent_end(master.try_clone()?)?, agent_end(master)?, None]))
}
