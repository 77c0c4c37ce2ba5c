//! Puts the user's text into Markdown. It appears only as code, where nothing is markup and nobody
//! is mentioned.

use crate::cli::output::inert;

/// Backticks are used where possible, because they keep the Markdown readable. Text that they
/// cannot hold inside a table is written as HTML.
pub fn code(text: &str) -> String {
    match inert(text) {
        plain if !plain.trim().is_empty() && !plain.contains(['`', '|', '\\', '<']) => {
            format!("`{plain}`")
        }
        _ => html_code(text),
    }
}

pub fn html_code(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_punctuation() && !"-/,".contains(c) {
        true => format!("&#{};", u32::from(c)),
        false => c.to_string(),
    };
    format!("<code>{}</code>", inert(text).chars().map(escape).collect::<String>())
}

/// Wraps lines that are inert already in a code fence that none of them can close.
pub fn fenced(language: &str, body: &str) -> String {
    let longest_run = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{body}{fence}\n")
}
