//! Writing to the terminal: colour, and text that must stay text.

use std::borrow::Cow;
use std::io::{IsTerminal, Write};

use clap::ColorChoice;
use console::{Alignment, measure_text_width, pad_str};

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

/// A line of progress that stands alone in a log gets the time; a terminal shows it as it is.
pub fn progress(line: &str) {
    if std::io::stderr().is_terminal() {
        note(line);
    } else {
        note(&format!("{} {line}", timestamp(Time::now())));
    }
}

/// UTC, to the second.
pub fn timestamp(time: Time) -> String {
    format!("{:.0}", time.to_timestamp())
}

/// JSON that is also inert: what [`inert`] would spell out is escaped as JSON escapes it.
pub fn json(value: &serde_json::Value, pretty: bool) -> String {
    let text = if pretty { format!("{value:#}") } else { value.to_string() };
    let escape = |c: char| {
        if c != '\n' && is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }
    };
    text.chars().map(escape).collect::<String>().replace("##", "#\\u0023")
}

/// "1 job", "2 jobs".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Rows in aligned columns. The cells must be inert already.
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

/// Spells out what a terminal or a CI runner would obey instead of show, line breaks included.
pub fn inert(text: &str) -> Cow<'_, str> {
    // Runners take these anywhere in a line, and `::` at its start.
    let commands = ["##[", "##vso[", "##teamcity["];
    let starts_command = text.trim_start().starts_with("::");
    if !text.contains(is_active) && !starts_command && !commands.iter().any(|it| text.contains(it))
    {
        return Cow::Borrowed(text);
    }
    let spell = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.to_string() };
    let text: String = text.chars().map(spell).collect();
    let text = commands.iter().fold(text, |text, it| text.replace(it, &it.replace('[', "\\[")));
    Cow::Owned(if starts_command { text.replacen("::", "\\::", 1) } else { text })
}

fn is_active(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_are_spelled_out() {
        assert_eq!(
            inert("a\u{1b}[2J\n::error::é\t\u{202e}"),
            "a\\u{1b}[2J\\n::error::é\t\\u{202e}"
        );
    }

    #[test]
    fn workflow_commands_are_disarmed() {
        assert_eq!(inert("  ::add-mask::x"), "  \\::add-mask::x");
        assert_eq!(inert("a ##[error]b"), "a ##\\[error]b");
        assert_eq!(inert("listening on [::1]:80"), "listening on [::1]:80");
    }
}
