//! Saying what is really wrong with a file that does not parse.

use std::sync::{Arc, LazyLock};

use hcl::edit::parser::Error;
use regex::Regex;

use super::error::Fault;
use super::scan::scan;
use crate::spec::jobspec::{Diagnostic, SourceFile, Span};

const RENDER_IT: &str = "render it into a plain job file, or list it under `exclude` in trueup.hcl";
const ESCAPE_IT: &str = "Nomad evaluates `${...}` and `%{...}` itself, also in heredocs; \
    to pass them on to a shell or a program, write `$${...}` and `%%{...}`";

/// A pattern for the line at fault, whose first group is the place to mark; a message; a help.
const MISTAKES: &[(&str, &str, &str)] = &[
    (r"^(<{7}|={7}|>{7})", "unresolved merge conflict", "finish the merge"),
    (r"^(```)", "a Markdown code fence", "delete it, and the one at the end"),
    (
        r#"^(\{)\s*("|$)"#,
        "a line cannot start with `{` here",
        "JSON allows no comment before it; in HCL it ends the block's first line",
    ),
    (
        r#"(\[\[-?\s*(?:[.$]\w|(?:if|range|end|else|with|or|env|var|template|consul\w+|fileContents)\b))"#,
        "this is a Levant or Nomad Pack template, not a job file",
        RENDER_IT,
    ),
    (
        r#"^(?:[^"]*"[^"]*")*[^"]*?(\{\{|\{%)"#,
        "this is a Jinja or Go template, not a job file",
        RENDER_IT,
    ),
    (
        r#"^\s*(?:[\w-]+\s*=\s*\[?\s*)?([$%]\{)"#,
        "this is a Terraform template, not a job file: `${` and `%{` stand outside quotes",
        RENDER_IT,
    ),
    (
        r#"^\s*("[^"]*")\s*="#,
        "a name inside a block cannot be quoted",
        "drop the quotes, or write the block as a map: env = { \"a.b\" = \"c\" }",
    ),
    (
        r"^\s*([\w-]+[./][\w./-]+)\s*=",
        "a name with dots or slashes must be quoted, and only a map allows that",
        "write the block as a map: labels = { \"a.b\" = \"c\" }",
    ),
    (r"([“”‘’])", "typographic quotes do not delimit a string", "use straight double quotes"),
    (r"^[^\x22]*[=\[,]\s*(')", "strings take double quotes", "replace ' with \""),
    (r"^[^\x22]*?(\x{a0}|\x{200b}|\x{feff}|\x00|\x1a)", "an invisible character", "delete it"),
    (
        r"^\s*[\w-]+\s*=\s*(\d+[a-zA-Z]+)\s*$",
        "a value with a unit must be quoted",
        "for example \"30s\"",
    ),
    (r"^\s*[\w-]+\s*(:)", "a setting takes `=`, not `:`", "write name = value"),
    (r"^\s*[\w-]+\s*=[^\[{(]*([,;])\s*$", "settings are separated by line breaks", "delete this"),
];

static PATTERNS: LazyLock<Vec<Option<Regex>>> =
    LazyLock::new(|| MISTAKES.iter().map(|(pattern, ..)| Regex::new(pattern).ok()).collect());

/// `unclosed` is what the scan found; it is the cause unless the parser stopped earlier.
pub fn explain(
    file: &Arc<SourceFile>,
    error: Option<&Error>,
    unclosed: Option<Fault>,
) -> Diagnostic {
    let offset = error.map_or(file.text.len(), |error| error.location().offset());
    let offset = file.text.floor_char_boundary(offset);
    let line = file.line_around(offset);
    let message = error.map_or("", Error::message);
    let at_end = file.text[offset..].trim().len() <= 1;
    let is_cause = |fault: &Fault| {
        let is_bracket = file.text[fault.span.start..].starts_with(['{', '[', '(']);
        if is_bracket { at_end } else { fault.span.start <= line.end }
    };
    let fault = specific_fault(&file.text, offset, line, message)
        .filter(|fault| !unclosed.as_ref().is_some_and(|it| is_earlier_text(file, it, fault)))
        .or(unclosed.filter(is_cause))
        .unwrap_or_else(|| Fault::new(offset..offset, format!("syntax error: {message}")));
    fault.into_diagnostic(file)
}

/// A quote left open on an earlier line turns everything after it inside out.
fn is_earlier_text(file: &SourceFile, unclosed: &Fault, other: &Fault) -> bool {
    file.text[unclosed.span.start..].starts_with('"')
        && unclosed.span.start < file.line_around(other.span.start).start
}

fn specific_fault(text: &str, offset: usize, line: Span, message: &str) -> Option<Fault> {
    let line_text = &text[line.range()];
    if message.contains("redefined attribute") {
        let name = text[offset..].split(['=', ' ', '\t']).next()?;
        return Some(Fault::new(offset..offset + name.len(), format!("`{name}` is set twice")));
    }
    if let Some((_, most)) = message.split_once("expected at most ") {
        return Some(Fault::new(
            offset..offset,
            format!("this expression is past the limit of {most}"),
        ));
    }
    if message.contains("escape sequence") {
        let start = text[..offset].rfind('\\')?;
        return Some(
            Fault::new(start..offset + 1, "unknown escape sequence")
                .help("write `\\\\` for a backslash"),
        );
    }
    if text.contains('\r') && !text.contains('\n') {
        let fault = Fault::new(0..0, "this file ends its lines with CR alone");
        return Some(fault.help("save it with LF line endings"));
    }
    let known = MISTAKES.iter().zip(&*PATTERNS).find_map(|((_, message, help), pattern)| {
        let found = pattern.as_ref()?.captures(line_text)?.get(1)?;
        Some(Fault::new(line.start + found.start()..line.start + found.end(), *message).help(help))
    });
    let interpolation = open_interpolation(text, offset, line);
    match (known, interpolation) {
        (Some(known), Some(start)) if known.span.start == start && !in_heredoc(text, start) => {
            Some(known)
        }
        (_, Some(start)) => {
            let end = text[start..line.end].find('}').map_or(line.end, |at| start + at + 1);
            Some(Fault::new(start..end, "invalid interpolation").help(ESCAPE_IT))
        }
        (known, None) => known,
    }
}

/// Where the `${` or `%{` starts that the error is in.
fn open_interpolation(text: &str, offset: usize, line: Span) -> Option<usize> {
    let before = text.get(line.start..text.floor_char_boundary(offset + 2).min(line.end))?;
    let start = line.start + before.rfind("${").max(before.rfind("%{"))?;
    (!text[start..offset.max(start)].contains('}')).then_some(start)
}

fn in_heredoc(text: &str, offset: usize) -> bool {
    let fault = scan(&text[..offset]).fault;
    fault.is_some_and(|fault| text[fault.span.start..].starts_with("<<"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        assert!(PATTERNS.iter().all(Option::is_some));
    }
}
