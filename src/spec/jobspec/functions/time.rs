//! Functions on RFC 3339 timestamps.

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};

use super::args::Args;
use super::error::CallResult;
use super::function::{Function, function};
use crate::model::Nanos;
use crate::spec::jobspec::value::Value;

pub const FUNCTIONS: &[Function] =
    &[function("formatdate", 2..=2, formatdate), function("timeadd", 2..=2, timeadd)];

/// Parses a timestamp into its wall-clock time and its offset, written as `+hh:mm`.
fn timestamp(value: &Value) -> Result<(DateTime, String), String> {
    let text = value.to_text()?;
    let parsed = || {
        text.parse::<Timestamp>().ok().filter(|_| text.get(10..11) == Some("T"))?;
        let (clock, offset) = match text.strip_suffix('Z') {
            Some(clock) => (clock, "+00:00"),
            None => text.split_at_checked(text.len().checked_sub(6)?)?,
        };
        Some((clock.parse().ok()?, offset.to_owned())).filter(|_| offset.starts_with(['+', '-']))
    };
    parsed().ok_or_else(|| "expected a timestamp, such as \"2030-01-31T12:00:00Z\"".into())
}

fn timeadd(args: &Args) -> CallResult {
    let (clock, offset) = args.read(0, timestamp)?;
    let duration =
        args.read(1, |it| it.to_text()?.parse::<Nanos>().map_err(|it| it.to_string()))?;
    let later = clock.checked_add(SignedDuration::from_nanos(duration.0));
    let later = later.map_err(|error| error.to_string())?;
    let offset = if offset == "+00:00" { "Z" } else { &offset };
    Ok(format!("{}{offset}", later.strftime("%Y-%m-%dT%H:%M:%S")).into())
}

fn formatdate(args: &Args) -> CallResult {
    let (pattern, (clock, offset)) = (args.text(0)?, args.read(1, timestamp)?);
    let (mut out, mut rest, mut quoted) = (String::new(), &*pattern, false);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\'' if rest.starts_with("''") => 2,
            _ if first.is_ascii_alphabetic() && !quoted => {
                rest.len() - rest.trim_start_matches(first).len()
            }
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        match token {
            "''" => out.push('\''),
            "'" => quoted = !quoted,
            _ if first.is_ascii_alphabetic() && !quoted => out += &field(token, clock, &offset)?,
            _ => out += token,
        }
    }
    if quoted { Err("a quote in the format is not closed".into()) } else { Ok(out.into()) }
}

fn field(token: &str, clock: DateTime, offset: &str) -> CallResult<String> {
    let directive = match token {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if offset == "+00:00" => return Ok("Z".into()),
        "ZZZ" if offset == "+00:00" => return Ok("UTC".into()),
        "Z" | "ZZZZZ" => return Ok(offset.into()),
        "ZZZ" | "ZZZZ" => return Ok(offset.replace(':', "")),
        _ => return Err(format!("`{token}` is not a date field; put text in single quotes").into()),
    };
    Ok(jiff::fmt::strtime::format(directive, clock).map_err(|error| error.to_string())?)
}
