//! Functions on strings.

use unicode_segmentation::UnicodeSegmentation;

use super::args::{Args, texts};
use super::error::{CallResult, check_size};
use super::function::{Function, UNLIMITED, function};
use crate::model::compile_regex;
use crate::spec::jobspec::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("chomp", 1..=1, |args| Ok(args.text(0)?.trim_end_matches(['\r', '\n']).into())),
    function("indent", 2..=2, indent),
    function("join", 2..=UNLIMITED, join),
    function("lower", 1..=1, |args| {
        Ok(recase(&args.text(0)?.replace('İ', "i"), char::to_lowercase).into())
    }),
    function("regex_replace", 3..=3, regex_replace).with_work(regex_work),
    function("replace", 3..=3, |args| replace(&args.text(0)?, &args.text(1)?, &args.text(2)?)),
    function("reverse", 1..=1, reverse),
    function("split", 2..=2, split),
    function("strlen", 1..=1, |args| Ok(Value::count(args.text(0)?.graphemes(true).count()))),
    function("strrev", 1..=1, reverse),
    function("substr", 3..=3, substr),
    function("title", 1..=1, title),
    function("trim", 2..=2, |args| {
        let cut: std::collections::BTreeSet<char> = args.text(1)?.chars().collect();
        Ok(args.text(0)?.trim_matches(|c| cut.contains(&c)).into())
    }),
    function("trimprefix", 2..=2, |args| {
        let text = args.text(0)?;
        Ok(text.strip_prefix(&*args.text(1)?).unwrap_or(&text).into())
    }),
    function("trimspace", 1..=1, |args| Ok(args.text(0)?.trim().into())),
    function("trimsuffix", 2..=2, |args| {
        let text = args.text(0)?;
        Ok(text.strip_suffix(&*args.text(1)?).unwrap_or(&text).into())
    }),
    function("upper", 1..=1, |args| Ok(recase(&args.text(0)?, char::to_uppercase).into())),
];

/// Go maps one character to one, so `ß` stays as it is.
fn recase<I: ExactSizeIterator<Item = char>>(text: &str, map: fn(char) -> I) -> String {
    text.chars()
        .map(|c| Some(map(c)).filter(|it| it.len() == 1).and_then(|mut it| it.next()).unwrap_or(c))
        .collect()
}

fn title(args: &Args) -> CallResult {
    let mut titled = String::new();
    let mut starts_word = true;
    for c in args.text(0)?.chars() {
        if starts_word {
            titled += &recase(c.encode_utf8(&mut [0; 4]), char::to_uppercase);
        } else {
            titled.push(c);
        }
        starts_word = c.is_whitespace() || (c.is_ascii() && !c.is_alphanumeric() && c != '_');
    }
    Ok(titled.into())
}

fn reverse(args: &Args) -> CallResult {
    Ok(args.text(0)?.graphemes(true).rev().collect::<String>().into())
}

fn indent(args: &Args) -> CallResult {
    let spaces = args.whole::<usize>(0)?;
    check_size(spaces)?;
    replace(&args.text(1)?, "\n", &format!("\n{}", " ".repeat(spaces)))
}

fn join(args: &Args) -> CallResult {
    let (separator, items) = (args.text(0)?, args.rest(1, texts)?.concat());
    check_size(separator.len().saturating_mul(items.len()))?;
    Ok(items.join(&*separator).into())
}

pub fn replace(text: &str, old: &str, new: &str) -> CallResult {
    check_size(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new).into())
}

fn split(args: &Args) -> CallResult {
    let (separator, text) = (args.text(0)?, args.text(1)?);
    check_size(text.matches(&*separator).count() * Value::Null.bytes())?;
    if separator.is_empty() {
        return Ok(Value::list(text.chars().map(String::from)));
    }
    Ok(Value::list(text.split(&*separator)))
}

fn substr(args: &Args) -> CallResult {
    let (text, offset, length) = (args.text(0)?, args.whole::<isize>(1)?, args.whole::<isize>(2)?);
    // With an offset from the end, Nomad takes a length of 0 to mean the rest of the string.
    let length = if offset < 0 && length == 0 { -1 } else { length };
    let from_end = || text.graphemes(true).count().saturating_add_signed(offset);
    let rest = text.graphemes(true).skip(offset.try_into().unwrap_or_else(|_| from_end()));
    Ok(rest.take(length.try_into().unwrap_or(usize::MAX)).collect::<String>().into())
}

/// Compiling has a fixed cost, and matching costs the text's length times the pattern's.
pub fn regex_work(values: &[Value], bytes: usize) -> usize {
    (16 << 10) + bytes + values[0].bytes().saturating_mul(values[1].bytes()) / 16
}

fn regex_replace(args: &Args) -> CallResult {
    replace_matches(args, &args.read(1, |pattern| compile_regex(&pattern.to_text()?))?)
}

pub fn replace_matches(args: &Args, regex: &regex::Regex) -> CallResult {
    let (text, replacement) = (args.text(0)?, args.text(2)?);
    let groups = replacement.matches('$').count();
    let (mut replaced, mut copied) = (String::new(), 0);
    for captures in regex.captures_iter(&text) {
        let found = captures.get_match();
        check_size(replaced.len() + replacement.len() + groups.saturating_mul(found.len()))?;
        replaced += &text[copied..found.start()];
        captures.expand(&replacement, &mut replaced);
        copied = found.end();
    }
    Ok((replaced + &text[copied..]).into())
}
