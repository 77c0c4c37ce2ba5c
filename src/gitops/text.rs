//! Formatting that the command line, notifications and commit statuses share.

use std::borrow::Cow;

use crate::model::{Nanos, Time};

/// Formats a time in UTC, to the second.
pub fn timestamp(time: Time) -> String {
    format!("{:.0}", time.to_timestamp())
}

/// Gives a duration in its one largest useful unit.
pub fn rough_duration(duration: Nanos) -> String {
    match duration.to_std().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Gives a number with its noun, as in "1 job" or "2 jobs".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Escapes whatever a terminal or a CI runner would obey instead of show, line breaks included.
pub fn inert(text: &str) -> Cow<'_, str> {
    // CI runners obey these anywhere in a line, and `::` at its start.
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

/// Whether a terminal may act on the character instead of showing it.
pub fn is_active(c: char) -> bool {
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
