//! Sprig's common functions on text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use super::call::{Call, CallResult, Function, UNLIMITED};
use super::text;
use crate::spec::template::format;
use crate::spec::template::value::{MAX_BYTES, NODE_BYTES, Value, check_size};

pub const FUNCTIONS: &[Function] = &[
    ("sprig_upper", 1..=1, text::upper),
    ("sprig_lower", 1..=1, |a| Ok(a.text(0)?.to_lowercase().into())),
    ("sprig_title", 1..=1, |a| text::title(&a.text(0)?, "_")),
    ("sprig_trim", 1..=1, |a| Ok(a.text(0)?.trim().into())),
    ("sprig_trimAll", 2..=2, |a| text::trim_all(&a.text(1)?, &a.text(0)?)),
    ("sprig_trimPrefix", 2..=2, text::trim_prefix),
    ("sprig_trimSuffix", 2..=2, text::trim_suffix),
    ("sprig_nospace", 1..=1, |a| Ok(a.text(0)?.replace(char::is_whitespace, "").into())),
    ("sprig_contains", 2..=2, |a| Ok(a.text(1)?.contains(&a.text(0)?).into())),
    ("sprig_hasPrefix", 2..=2, |a| Ok(a.bytes(1)?.starts_with(a.bytes(0)?).into())),
    ("sprig_hasSuffix", 2..=2, |a| Ok(a.bytes(1)?.ends_with(a.bytes(0)?).into())),
    ("sprig_replace", 3..=3, text::replace),
    ("sprig_repeat", 2..=2, |a| {
        check_size(a.count(0)?, a.bytes(1)?.len())?;
        Ok(a.bytes(1)?.repeat(a.count(0)?).into())
    }),
    ("sprig_substr", 3..=3, |a| {
        let text = a.bytes(2)?;
        let end = usize::try_from(a.int(1)?).map_or(text.len(), |end| end.min(text.len()));
        Ok(text
            .get(a.int(0)?.max(0) as usize..end)
            .ok_or("the bounds are out of range")?
            .to_vec()
            .into())
    }),
    ("sprig_trunc", 2..=2, |a| {
        let (text, count) = (a.bytes(1)?, a.int(0)?);
        let kept = text.len().min(count.unsigned_abs() as usize);
        Ok(if count < 0 { &text[text.len() - kept..] } else { &text[..kept] }.to_vec().into())
    }),
    ("sprig_quote", 0..=UNLIMITED, |a| spaced(a, |it| format::quote(&it, '"', false).into())),
    ("sprig_squote", 0..=UNLIMITED, |a| spaced(a, |it| [b"'", &it[..], b"'"].concat())),
    ("sprig_cat", 0..=UNLIMITED, |a| spaced(a, |it| it)),
    ("sprig_indent", 2..=2, |a| indent(a).map(Value::from)),
    ("sprig_nindent", 2..=2, |a| Ok(format!("\n{}", indent(a)?).into())),
    ("sprig_splitList", 2..=2, |a| Ok(Value::from_iter(text::split(&a.text(1)?, &a.text(0)?)?))),
    ("sprig_split", 2..=2, |a| {
        let whole = a.text(1)?;
        let parts = text::split(&whole, &a.text(0)?)?.into_iter().enumerate();
        Ok(Value::map_with_zero(parts.map(|(at, part)| (format!("_{at}"), part.into())), "".into()))
    }),
    ("sprig_join", 2..=2, |a| text::join(strings(&a.values[1]), a.bytes(0)?)),
    ("sprig_toString", 1..=1, |a| Ok(format::plain(&a.values[0]).into())),
    ("sprig_toStrings", 1..=1, |a| Ok(Value::from_iter(strings(&a.values[0])))),
    ("sprig_sortAlpha", 1..=1, |a| {
        let mut texts = strings(&a.values[0]);
        texts.sort();
        Ok(Value::from_iter(texts))
    }),
    ("sprig_b64enc", 1..=1, |a| Ok(STANDARD.encode(a.bytes(0)?).into())),
    ("sprig_b64dec", 1..=1, |a| text::decode(&STANDARD, &a.text(0)?)),
    ("sprig_sha1sum", 1..=1, |a| Ok(hex::encode(sha1::Sha1::digest(a.bytes(0)?)).into())),
    ("sprig_sha256sum", 1..=1, |a| Ok(hex::encode(Sha256::digest(a.bytes(0)?)).into())),
    ("sprig_sha512sum", 1..=1, |a| Ok(hex::encode(sha2::Sha512::digest(a.bytes(0)?)).into())),
    ("sprig_regexMatch", 2..=2, text::regex_match),
    ("sprig_regexReplaceAll", 3..=3, |a| text::regex_replace(a, 1, 2)),
    ("sprig_regexFind", 2..=2, |a| {
        Ok(a.regex(0)?.find(&a.text(1)?).map_or("", |it| it.as_str()).into())
    }),
    ("sprig_regexFindAll", 3..=3, |a| {
        Ok(a.regex(0)?.find_iter(&a.text(1)?).take(most(a)?).map(|it| it.as_str()).collect())
    }),
    ("sprig_regexSplit", 3..=3, |a| Ok(a.regex(0)?.splitn(&a.text(1)?, most(a)?).collect())),
    ("sprig_base", 1..=1, |a| {
        let path = a.text(0)?;
        Ok(path
            .rsplit('/')
            .find(|it| !it.is_empty())
            .unwrap_or(if path.is_empty() { "." } else { "/" })
            .into())
    }),
    ("sprig_dir", 1..=1, |a| {
        let path = a.text(0)?;
        let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder.trim_end_matches('/'));
        Ok(if folder.is_empty() { "/" } else { folder }.into())
    }),
    ("sprig_ext", 1..=1, |a| {
        let path = a.text(0)?;
        Ok(path
            .rfind('.')
            .map(|at| &path[at..])
            .filter(|it| !it.contains('/'))
            .unwrap_or("")
            .into())
    }),
];

fn spaced(a: &Call, wrap: fn(Vec<u8>) -> Vec<u8>) -> CallResult {
    text::join(strings(&Value::from_iter(a.values.clone())).into_iter().map(wrap).collect(), b" ")
}

/// Converts any value to a list of strings, leaving out nils.
fn strings(value: &Value) -> Vec<Vec<u8>> {
    let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().filter(|it| **it != Value::Nil).map(format::plain).collect()
}

fn indent(a: &Call) -> CallResult<String> {
    let (width, text) = (a.count(0)?, a.text(1)?);
    check_size(width, 1 + text.matches('\n').count())?;
    let margin = " ".repeat(width);
    Ok(format!("{margin}{}", text.replace('\n', &format!("\n{margin}"))))
}

/// Reads the limit on matches, where a negative count means all. It is capped, so that the result
/// cannot grow far past the size limit.
fn most(a: &Call) -> CallResult<usize> {
    Ok(usize::try_from(a.int(2)?).unwrap_or(usize::MAX).min(MAX_BYTES / NODE_BYTES + 1))
}
