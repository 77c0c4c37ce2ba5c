//! Reads the variables that a template with `env = true` has rendered.

use crate::model::decode_text;
use std::collections::BTreeMap;

/// Parses lines of `KEY=value`. A value may mix plain, 'literal' and "JSON-escaped" parts. An error
/// gives the line's number and not its text, which may be a secret.
pub fn parse_env_file(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut variables = BTreeMap::new();
    for (at, line) in decode_text(text.as_bytes()).0.lines().map(str::trim).enumerate() {
        if line.starts_with('#') && line.contains('\r') {
            return Err(format!(
                "its rendered line {}: a comment ends in CR alone, so it would hide the lines after it; end lines with LF or CRLF",
                at + 1
            ));
        }
        if !line.is_empty() && !line.starts_with('#') {
            let (key, value) =
                parse_line(line).map_err(|why| format!("its rendered line {}: {why}", at + 1))?;
            variables.insert(key.to_owned(), value);
        }
    }
    Ok(variables)
}

fn parse_line(line: &str) -> Result<(&str, String), &'static str> {
    let (key, rest) =
        line.split_once('=').ok_or("there is no `=`; for a value of several lines, use toJSON")?;
    let key = key.strip_prefix("export ").unwrap_or(key).trim();
    if !key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c))
    {
        return Err("a name starts with a letter or `_`, and holds letters, digits and `_./`");
    }
    let (mut value, mut rest) = (String::new(), rest.trim_start());
    while let Some(at) = rest.find(['"', '\'', '#']) {
        let (plain, marked) = rest.split_at(at);
        if marked.starts_with('#') {
            rest = plain.trim_end();
            break;
        }
        value += plain;
        if let Some(literal) = marked.strip_prefix('\'') {
            let inside;
            (inside, rest) =
                literal.split_once('\'').ok_or("a `'` is not closed; toJSON quotes any value")?;
            value += inside;
        } else {
            let mut texts = serde_json::Deserializer::from_str(marked).into_iter::<String>();
            value += &texts
                .next()
                .and_then(Result::ok)
                .ok_or("a `\"` is not closed, or holds a bad escape")?;
            rest = &marked[texts.byte_offset()..];
        }
    }
    value += rest;
    if value.contains('\0') { Err("a value cannot hold a NUL") } else { Ok((key, value)) }
}

/// The names whose value, as the template has it written, is cut short at a `#` with no space before it.
pub fn values_cut_by_comment(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let (key, value) = parse_line(line.trim()).ok().filter(|_| !line.contains("{{"))?;
        let written = line.split_once('=')?.1.trim_start();
        written.strip_prefix(&value)?.starts_with('#').then_some(key)
    })
}
