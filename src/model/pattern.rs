//! Regular expressions as a job writes them, in Go's syntax.

use regex::{Regex, RegexBuilder};

const MAX_BYTES: usize = 16 << 10;

/// Reads a regular expression in Go's syntax.
pub fn compile_regex(pattern: &str) -> Result<Regex, String> {
    compile_regex_within(pattern, 1 << 20)
}

/// `compiled_bytes` bounds the size of the result, and so the time that a match takes.
pub fn compile_regex_within(pattern: &str, compiled_bytes: usize) -> Result<Regex, String> {
    if pattern.len() > MAX_BYTES {
        return Err(format!("the regular expression is over the limit of {MAX_BYTES} bytes"));
    }
    RegexBuilder::new(&from_go_syntax(pattern))
        .nest_limit(50)
        .size_limit(compiled_bytes)
        .build()
        .map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("invalid regular expression: {reason}")
        })
}

/// Translates a pattern for the `regex` crate. In Go, `\w` and similar classes are ASCII, a brace
/// that starts no repetition is literal, `\Q` quotes, and classes neither nest nor have operators.
fn from_go_syntax(pattern: &str) -> String {
    let is_repetition = |rest: &str| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
        rest.starts_with(|c: char| c.is_ascii_digit()) && after.starts_with('}')
    };
    let mut out = String::new();
    let (mut chars, mut in_class) = (pattern.chars(), false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('d') => out += "[0-9]",
                Some('D') => out += "[^0-9]",
                Some('w') => out += "[0-9A-Za-z_]",
                Some('W') => out += "[^0-9A-Za-z_]",
                Some('s') => out += r"[\t\n\f\r ]",
                Some('S') => out += r"[^\t\n\f\r ]",
                Some('b') => out += r"(?-u:\b)",
                Some('Q') => {
                    let (quoted, rest) =
                        chars.as_str().split_once(r"\E").unwrap_or((chars.as_str(), ""));
                    out += &regex::escape(quoted);
                    chars = rest.chars();
                }
                Some(plain @ ('<' | '>')) => out.push(plain),
                Some(class @ ('p' | 'P' | 'x')) => {
                    out.extend(['\\', class].into_iter().chain(chars.next()))
                }
                other => out.extend(['\\'].into_iter().chain(other)),
            },
            '[' if !in_class => {
                in_class = true;
                let start = ["^]", "^", "]"].into_iter().find(|it| chars.as_str().starts_with(it));
                out.push('[');
                out.extend(chars.by_ref().take(start.map_or(0, str::len)));
            }
            '[' if chars.as_str().starts_with(':') && chars.as_str().contains(":]") => {
                out.push('[');
                out.extend(chars.by_ref().take_while(|&c| c != ']').chain([']']));
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            ']' => {
                in_class = false;
                out.push(c);
            }
            '{' if !is_repetition(chars.as_str()) => out += r"\{",
            _ => out.push(c),
        }
    }
    out
}
