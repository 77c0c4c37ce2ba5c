//! Writes to stdout and stderr: results, progress, tables and JSON.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use clap::ColorChoice;
use console::{Alignment, measure_text_width, pad_str};

pub use crate::gitops::text::{count, inert, timestamp};

use super::output_queue::OutputQueue;
use crate::gitops::text::is_active;
use crate::model::Time;

/// How much unread output a watcher keeps for each stream.
const QUEUE_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Queues {
    stdout: OutputQueue,
    stderr: OutputQueue,
}

static QUEUES: OnceLock<Queues> = OnceLock::new();

/// From now on no write waits for its reader, and lines that stay unread may be dropped. A watcher
/// must go on even if its log is stuck.
pub fn never_block(stdout_is_json: bool) -> io::Result<()> {
    let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let err = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino()));
    // Two threads that wrote to one file would mix up the order of its lines.
    let is_one_file = identity(&out)? == identity(&err)?;
    let gap = if stdout_is_json { gap_as_json } else { gap_as_text };
    let stdout = OutputQueue::start(out, QUEUE_BYTES, gap)?;
    let stderr = if is_one_file {
        stdout.clone()
    } else {
        OutputQueue::start(err, QUEUE_BYTES, gap_as_text)?
    };
    QUEUES.get_or_init(|| Queues { stdout, stderr });
    Ok(())
}

/// The queue that stderr goes through, after [`never_block`].
pub fn stderr_queue() -> Option<&'static OutputQueue> {
    QUEUES.get().map(|queues| &queues.stderr)
}

/// Gives queued output a moment to be read before the process exits.
pub fn flush() {
    if let Some(Queues { stdout, stderr }) = QUEUES.get() {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        stdout.flush(deadline);
        stderr.flush(deadline);
    }
}

fn describe_gap(lines: usize) -> String {
    format!("dropped {} of output that nothing was reading", count(lines, "line"))
}

fn gap_as_text(lines: usize) -> String {
    format!("{} warning: {}\n", timestamp(Time::now()), describe_gap(lines))
}

fn gap_as_json(lines: usize) -> String {
    let event = serde_json::json!({
        "event": "warning", "time": timestamp(Time::now()), "message": describe_gap(lines),
        "dropped_lines": lines,
    });
    format!("{event}\n")
}

pub fn choose_colors(choice: ColorChoice) {
    let allowed = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let decide = |is_terminal| match choice {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => allowed && is_terminal,
    };
    console::set_colors_enabled(decide(io::stdout().is_terminal()));
    console::set_colors_enabled_stderr(decide(io::stderr().is_terminal()));
}

/// Writes a result to stdout. A reader that has gone away is not an error.
pub fn result(text: &str) {
    if let Some(queues) = QUEUES.get() {
        return queues.stdout.push(text);
    }
    let mut stdout = io::stdout().lock();
    let _ = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
}

/// Writes to stdout for a command that would otherwise go on for ever with nobody reading.
pub fn result_or_exit(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    if stdout.write_all(bytes).and_then(|()| stdout.flush()).is_err() {
        std::process::exit(0);
    }
}

/// Writes a line of progress or a diagnostic to stderr.
pub fn note(line: &str) {
    if let Some(queue) = stderr_queue() {
        return queue.push(&format!("{line}\n"));
    }
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// Writes a line of progress to stderr. Unless that is a terminal, the line starts with the time.
pub fn progress(line: &str) {
    if io::stderr().is_terminal() {
        note(line);
    } else {
        note(&format!("{} {line}", timestamp(Time::now())));
    }
}

pub fn warn(message: &str) {
    progress(&inert(&format!("warning: {message}")));
}

/// Formats JSON that is safe to print: whatever [`inert`] would escape is written as a JSON escape.
pub fn json(value: &serde_json::Value, pretty: bool) -> String {
    let text = if pretty { format!("{value:#}") } else { value.to_string() };
    let escape = |c: char| {
        if c != '\n' && is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }
    };
    text.chars().map(escape).collect::<String>().replace("##", "#\\u0023")
}

/// Lays rows out in aligned columns. The cells must be inert already.
pub fn table(rows: &[Vec<String>]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| measure_text_width(cell))
            .max()
    };
    let widths: Vec<_> = (0..columns).map(|column| width(column).unwrap_or(0)).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
