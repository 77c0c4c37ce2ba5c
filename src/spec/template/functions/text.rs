//! consul-template's functions on text, and those that read the task's environment and files.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use sha2::Digest;

use super::call::{Call, CallResult, Function, UNLIMITED};
use super::sockaddr;
use crate::model::{Query, QueryKind};
use crate::spec::template::value::{NODE_BYTES, Value, check_size};

pub const FUNCTIONS: &[Function] = &[
    ("env", 1..=1, |a| Ok(variable(a)?.unwrap_or_default().into())),
    ("envOrDefault", 2..=2, |a| Ok(variable(a)?.unwrap_or(a.text(1)?).into())),
    ("mustEnv", 1..=1, |a| match variable(a)?.filter(|it| !it.is_empty()) {
        Some(value) => Ok(value.into()),
        None => Err(format!("{} is not set", a.text(0)?)),
    }),
    ("file", 1..=1, |a| {
        let content = a.state.require(Query::new(QueryKind::File, a.text(0)?))?;
        decode(&STANDARD, content.as_str().unwrap_or(""))
    }),
    ("sockaddr", 1..=UNLIMITED, sockaddr::evaluate),
    ("base64Encode", 1..=1, |a| Ok(STANDARD.encode(a.bytes(0)?).into())),
    ("base64URLEncode", 1..=1, |a| Ok(URL_SAFE.encode(a.bytes(0)?).into())),
    ("base64Decode", 1..=1, |a| decode(&STANDARD, &a.text(0)?)),
    ("base64URLDecode", 1..=1, |a| decode(&URL_SAFE, &a.text(0)?)),
    ("md5sum", 1..=1, |a| Ok(hex::encode(md5::Md5::digest(a.bytes(0)?)).into())),
    ("sha256Hex", 1..=1, |a| Ok(hex::encode(sha2::Sha256::digest(a.bytes(0)?)).into())),
    ("hmacSHA256Hex", 2..=2, |a| {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, a.bytes(1)?);
        Ok(hex::encode(aws_lc_rs::hmac::sign(&key, a.bytes(0)?)).into())
    }),
    ("toLower", 1..=1, |a| Ok(a.text(0)?.to_lowercase().into())),
    ("toUpper", 1..=1, upper),
    ("toTitle", 1..=1, |a| title(&a.text(0)?, "_'.:")),
    ("trimSpace", 1..=1, |a| Ok(a.text(0)?.trim().into())),
    ("trim", 2..=2, |a| trim_all(&a.text(1)?, &a.text(0)?)),
    ("trimPrefix", 2..=2, trim_prefix),
    ("trimSuffix", 2..=2, trim_suffix),
    ("indent", 2..=2, indent),
    ("join", 2..=2, |a| {
        let parts = a.list(1)?.iter().map(|it| it.as_bytes().map(Vec::from));
        join(
            parts.collect::<Option<_>>().ok_or_else(|| a.wrong_type(1, "a list of strings"))?,
            a.bytes(0)?,
        )
    }),
    ("split", 2..=2, |a| match a.text(1)?.trim() {
        "" => Ok(Value::List([].into())),
        text => Ok(Value::from_iter(split(text, &a.text(0)?)?)),
    }),
    ("splitToMap", 3..=3, |a| {
        let (text, between) = (a.text(2)?, a.text(1)?);
        let pairs =
            split(text.trim(), &a.text(0)?)?.into_iter().filter_map(|it| it.split_once(&between));
        Ok(Value::map_with_zero(
            pairs.map(|(key, value)| (key.to_owned(), value.into())),
            "".into(),
        ))
    }),
    ("replaceAll", 3..=3, replace),
    ("regexMatch", 2..=2, regex_match),
    ("regexReplaceAll", 3..=3, |a| regex_replace(a, 2, 1)),
];

fn variable(a: &Call) -> CallResult<Option<String>> {
    Ok((a.state.inputs.env)(&a.text(0)?))
}

pub fn decode(alphabet: &GeneralPurpose, text: &str) -> CallResult {
    alphabet
        .decode(text.replace(['\r', '\n'], ""))
        .map(Value::from)
        .map_err(|_| "it is not base64".into())
}

/// As in Go, a letter whose upper case is several letters stays as it is.
fn capital(c: char) -> char {
    Some(c.to_uppercase()).filter(|it| it.len() == 1).and_then(|mut it| it.next()).unwrap_or(c)
}

pub fn upper(a: &mut Call) -> CallResult {
    Ok(a.text(0)?.chars().map(capital).collect::<String>().into())
}

/// Capitalizes each word. The characters in `joins` do not end a word.
pub fn title(text: &str, joins: &str) -> CallResult {
    let mut in_word = false;
    let titled = text.chars().map(|c| {
        let titled = if in_word { c } else { capital(c) };
        in_word = c.is_alphanumeric() || (in_word && joins.contains(c));
        titled
    });
    Ok(titled.collect::<String>().into())
}

pub fn trim_all(text: &str, cut: &str) -> CallResult {
    let cut = std::collections::BTreeSet::from_iter(cut.chars());
    Ok(text.trim_matches(|c| cut.contains(&c)).into())
}

pub fn trim_prefix(a: &mut Call) -> CallResult {
    Ok(a.bytes(1)?.strip_prefix(a.bytes(0)?).unwrap_or(a.bytes(1)?).to_vec().into())
}

pub fn trim_suffix(a: &mut Call) -> CallResult {
    Ok(a.bytes(1)?.strip_suffix(a.bytes(0)?).unwrap_or(a.bytes(1)?).to_vec().into())
}

/// Empty lines stay empty.
fn indent(a: &mut Call) -> CallResult {
    let (width, text) = (a.count(0)?, a.text(1)?);
    check_size(width, 1 + text.matches('\n').count())?;
    let line = |line: &str| " ".repeat(if line == "\n" { 0 } else { width }) + line;
    Ok(text.split_inclusive('\n').map(line).collect::<String>().into())
}

pub fn join(parts: Vec<Vec<u8>>, between: &[u8]) -> CallResult {
    check_size(parts.len(), between.len())?;
    Ok(parts.join(between).into())
}

pub fn split<'a>(text: &'a str, between: &str) -> CallResult<Vec<&'a str>> {
    check_size(text.matches(between).count(), NODE_BYTES)?;
    Ok(match between {
        "" => text.split_inclusive(|_| true).collect(),
        _ => text.split(between).collect(),
    })
}

pub fn replace(a: &mut Call) -> CallResult {
    let (old, new, text) = (a.text(0)?, a.text(1)?, a.text(2)?);
    check_size(text.matches(&old).count(), new.len())?;
    Ok(text.replace(&old, &new).into())
}

pub fn regex_match(a: &mut Call) -> CallResult {
    Ok(a.regex(0)?.is_match(&a.text(1)?).into())
}

pub fn regex_replace(a: &mut Call, text_at: usize, replacement_at: usize) -> CallResult {
    let (regex, text, replacement) = (a.regex(0)?, a.text(text_at)?, a.text(replacement_at)?);
    check_size(regex.find_iter(&text).count(), replacement.len())?;
    check_size(replacement.matches('$').count(), text.len())?;
    Ok(regex.replace_all(&text, &replacement).into_owned().into())
}
