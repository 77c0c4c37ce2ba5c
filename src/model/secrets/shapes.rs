//! Secrets that are known by what surrounds them: a name, a URL, a command, or the armour of a key.

use std::ops::Range;

use super::{MASK, commands};

/// In prose, `token: expired` is a sentence. In a configuration file it is a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Prose,
    Config,
}

const QUOTES: [char; 2] = ['"', '\''];
const BLANKS: [char; 2] = [' ', '\t'];

/// Each secret's range, with the name that gives it away if it is known by one.
pub fn spans<'a>(
    text: &'a str,
    kind: TextKind,
    is_secret_name: &dyn Fn(&str) -> bool,
) -> Vec<(Range<usize>, Option<&'a str>)> {
    let unnamed = url_passwords(text).chain(dsn_passwords(text)).chain(private_keys(text));
    let in_commands =
        commands::passwords(text).into_iter().filter(|it| !is_reference(&text[it.clone()]));
    let mut spans = Vec::from_iter(unnamed.chain(in_commands).map(|it| (it, None)));
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let mut at = 0;
    while let Some(start) = text[at..].find(is_in_name).map(|found| at + found) {
        let end = end_of(text, start, |c| !is_in_name(c));
        let value = value_after(text, start..end, kind, is_secret_name);
        at = value.as_ref().map_or(end, |value| value.end);
        let value = value.filter(|it| !it.is_empty() && !is_reference(&text[it.clone()]));
        spans.extend(value.map(|it| (it, Some(&text[start..end]))));
    }
    spans
}

/// Whether the value only says where a secret comes from, or cannot be a secret.
pub fn is_reference(value: &str) -> bool {
    let value = value.trim().trim_matches(QUOTES);
    let between = |open, close| value.strip_prefix(open)?.strip_suffix(close);
    let is_path = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    let is_lookup = |inside: &str| {
        let has_fallback = ["efault", "or "].iter().any(|it| inside.contains(it));
        let has_text = inside.split("}}").skip(1).any(|it| !it.trim_start().starts_with("{{"));
        !has_fallback && !has_text && !inside.trim_start_matches([' ', '-']).starts_with('"')
    };
    ["", "true", "false", "null", MASK].contains(&value)
        || between("{{", "}}").is_some_and(is_lookup)
        || between("${", "}").is_some_and(is_path)
        || ["var.", "local."].iter().any(|it| value.strip_prefix(it).is_some_and(is_path))
}

fn end_of(text: &str, start: usize, ends: impl Fn(char) -> bool) -> usize {
    text[start..].find(ends).map_or(text.len(), |length| start + length)
}

fn end_of_line(text: &str, start: usize) -> usize {
    end_of(text, start, |c| c == '\n' || c == '\r')
}

/// The value that a secret-like name is given, if it is given one.
fn value_after(
    text: &str,
    name: Range<usize>,
    kind: TextKind,
    is_secret_name: &dyn Fn(&str) -> bool,
) -> Option<Range<usize>> {
    let after = &text[name.end..];
    let rest = after.trim_start_matches(['"', '\'', '\\', ']']).trim_start_matches(BLANKS);
    let sign = ["=>", ":=", "=", ":"].into_iter().find(|sign| rest.starts_with(sign));
    let is_tag = after.starts_with('>') && text[..name.start].ends_with('<');
    let is_spaced = after.starts_with(BLANKS) && kind == TextKind::Config;
    if sign.is_none() && !is_tag && !is_spaced || !is_secret_name(&text[name.clone()]) {
        return None;
    }
    if is_tag {
        return Some(name.end + 1..end_of(text, name.end, |c| c == '<'));
    }
    let value = rest[sign.map_or(0, str::len)..].trim_start_matches(BLANKS);
    let (start, before) = (text.len() - value.len(), &text[..name.start]);
    let lead = before.trim_end_matches(|c| " \t-#\"'".contains(c));
    let lead = lead.strip_suffix("export").unwrap_or(lead).trim_end_matches(BLANKS);
    let opens_line = kind == TextKind::Config && (lead.is_empty() || lead.ends_with('\n'));
    let is_flag = text[name.clone()].starts_with('-');
    let is_quoted = value.trim_start_matches('\\').starts_with(QUOTES);
    let is_given = match sign {
        Some(":") => (kind == TextKind::Config || is_quoted) && !value.starts_with("//"),
        Some(_) => !value.starts_with('='),
        None if is_flag => !value.starts_with('-'),
        // This matches `requirepass hunter2`, but neither a sentence nor a block with a label.
        None => opens_line && is_one_value(&text[start..end_of_line(text, start)]),
    };
    let opens_block = value.starts_with('{') && !value.starts_with("{{");
    (is_given && !opens_block).then(|| match value.chars().next() {
        Some(quote @ ('"' | '\'')) => start + 1..closing_quote(text, start + 1, quote),
        _ if opens_line && !is_flag => start..end_of_entry(text, name.start, start),
        Some('[') => start..end_of(text, start, |c| c == ']'),
        _ => start..end_of_word(text, start),
    })
}

fn is_one_value(text: &str) -> bool {
    let text = text.trim_end_matches([' ', ';']);
    !text.contains(BLANKS) || text.starts_with(QUOTES) && text.ends_with(QUOTES)
}

/// A quote inside a template's `{{ }}` does not close the value.
fn closing_quote(text: &str, start: usize, quote: char) -> usize {
    let (mut is_escaped, mut in_action) = (false, false);
    for (at, c) in text[start..].char_indices().map(|(at, c)| (start + at, c)) {
        if c == '\n' || c == quote && !is_escaped && !in_action {
            return at;
        }
        is_escaped = c == '\\' && !is_escaped;
        in_action = text[at..].starts_with("{{") || in_action && !text[at..].starts_with("}}");
    }
    text.len()
}

fn end_of_word(text: &str, start: usize) -> usize {
    let rest = &text[start..];
    if rest.starts_with("{{") {
        return end_of_line(text, start);
    }
    let scheme =
        ["Bearer ", "Basic ", "token ", "\\\""].into_iter().find(|it| rest.starts_with(it));
    end_of(text, start + scheme.map_or(0, str::len), |c| c.is_whitespace() || QUOTES.contains(&c))
}

/// The rest of the line, and after `|`, `>`, `[` or a heredoc's mark, the lines that belong to it.
fn end_of_entry(text: &str, name_start: usize, start: usize) -> usize {
    let mut end = end_of_line(text, start);
    let value = text[start..end].trim_end();
    if let Some(mark) = value.strip_prefix("<<").map(|it| it.trim_start_matches('-')) {
        return text[end..].find(mark).map_or(text.len(), |length| end + length);
    }
    if ["|", ">", "["].contains(&value.trim_end_matches(['-', '+'])) {
        let indent = name_start - text[..name_start].rfind('\n').map_or(0, |at| at + 1);
        for line in text[end..].split_inclusive('\n') {
            if !line.trim().is_empty() && line.len() - line.trim_start().len() <= indent {
                break;
            }
            end += line.len();
        }
    }
    start + text[start..end].trim_end().len()
}

/// A password may hold an `@` or a `/` that nobody escaped.
fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    const LONGEST_USER_INFO: usize = 2000;
    text.match_indices("://").filter_map(|(at, mark)| {
        let start = at + mark.len();
        let near = &text[..text.floor_char_boundary(start + LONGEST_USER_INFO)];
        let url = &near[start..end_of(near, start, |c| c.is_whitespace() || c == '"')];
        let url = url.split("://").next().unwrap_or(url);
        let (user_info, _) = url.rsplit_once('@')?;
        let Some((user, password)) = user_info.split_once(':') else {
            // A token in the place of a user's name is much longer than a name.
            let is_token = user_info.len() >= 20 && !user_info.contains('/');
            return is_token.then_some(start..start + user_info.len());
        };
        let is_port = password.split_once('/').is_some_and(|(it, _)| it.parse::<u16>().is_ok());
        let is_password = !user.contains('/') && !is_port && !is_reference(password);
        is_password.then_some(start + user.len() + 1..start + user_info.len())
    })
}

/// MySQL's Go driver takes `user:password@tcp(host)/database`, which has no scheme.
fn dsn_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    const LONGEST_USER_INFO: usize = 500;
    text.match_indices('@').filter_map(|(at, _)| {
        let is_dsn = ["tcp(", "tcp4(", "tcp6(", "unix(", "cloudsql(", "(", "/"]
            .iter()
            .any(|it| text[at + 1..].starts_with(it));
        let near = text.ceil_char_boundary(at.saturating_sub(LONGEST_USER_INFO));
        let word = text[near..at]
            .rsplit(|c: char| c.is_whitespace() || QUOTES.contains(&c))
            .next()
            .filter(|_| is_dsn)?;
        let (_, password) = word.rsplit("://").next()?.split_once(':')?;
        (!is_reference(password) && !password.ends_with("}}")).then_some(at - password.len()..at)
    })
}

fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut rest = 0;
    std::iter::from_fn(move || {
        loop {
            let begin = rest + text[rest..].find("-----BEGIN ")? + "-----".len();
            rest = begin + text[begin..].find("-----")? + "-----".len();
            if text[begin..rest].contains("PRIVATE KEY") {
                let start = rest;
                rest = text[start..].find("-----END").map_or(text.len(), |length| start + length);
                let body = &text[start..rest];
                let first = rest - body.trim_start().len();
                if first < rest {
                    return Some(first..start + body.trim_end().len());
                }
            }
        }
    })
}
