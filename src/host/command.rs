//! Asks another program for a short answer, and never waits for it past a deadline.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Returns what the command prints, whatever its exit code. One that takes too long is killed.
pub fn output_within(command: &mut Command, limit: Duration) -> io::Result<String> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (output, (sender, printed)) = (child.stdout.take(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        output.map(|it| sender.send(io::read_to_string(it.take(MAX_OUTPUT_BYTES))))
    });
    let printed = printed.recv_timeout(limit);
    let _ = child.kill();
    let _ = child.wait();
    printed.map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("it did not end within {limit:?}"))
    })?
}
