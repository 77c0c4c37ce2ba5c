//! Writes to stdout and stderr: results, progress, tables and JSON.

use std::io::{IsTerminal, Write};

use clap::ColorChoice;
use console::{Alignment, measure_text_width, pad_str};

pub use crate::gitops::text::{count, inert, timestamp};

use crate::gitops::text::is_active;
use crate::model::Time;

pub fn choose_colors(choice: ColorChoice) {
    let allowed = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let decide = |is_terminal| match choice {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => allowed && is_terminal,
    };
    console::set_colors_enabled(decide(std::io::stdout().is_terminal()));
    console::set_colors_enabled_stderr(decide(std::io::stderr().is_terminal()));
}

/// Writes a result to stdout. A reader that has gone away is not an error.
pub fn result(text: &str) {
    let mut stdout = std::io::stdout().lock();
    let _ = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
}

/// Writes a line of progress or a diagnostic to stderr.
pub fn note(line: &str) {
    let _ = writeln!(std::io::stderr().lock(), "{line}");
}

/// Writes a line of progress to stderr. Unless that is a terminal, the line starts with the time.
pub fn progress(line: &str) {
    if std::io::stderr().is_terminal() {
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
